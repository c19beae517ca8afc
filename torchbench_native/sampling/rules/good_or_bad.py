"""Stop when a commit is known to be as fast as the good end, or as slow as the bad one."""

from torchbench_native.options import StoppingOptions
from torchbench_native.sampling.rules.verdict import Verdict
from torchbench_native.stats.judgement import Judgement
from torchbench_native.stats.ratios import Ratio, Side


def side_of(headline: Ratio, doubtful_total: float | None, slow: float) -> Side:
    """A total that may be noise cannot make a commit bad, but keeps it from being good."""
    side = headline.side(slow)
    return "unclear" if side == "good" and (doubtful_total or 0) > slow**0.5 else side


class GoodOrBad(Verdict):
    """Telling two known levels apart takes far less than showing that two times are equal."""

    def __init__(self, options: StoppingOptions, slow: float) -> None:
        """`slow` is the bad end's time over the good end's."""
        super().__init__(options)
        self._slow = slow

    def _decides(self, ratio: Ratio) -> bool:
        return ratio.side(self._slow) != "unclear"

    def _is_settled(self, judged: Judgement) -> bool:
        total = None if judged.total_leads or judged.other is None else judged.other.value
        return side_of(judged.headline, total, self._slow) != "unclear"
