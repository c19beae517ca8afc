"""Stop when a commit is known to be as fast as the good end, or as slow as the bad one."""

from torchbench_native.options import StoppingOptions
from torchbench_native.sampling.rules.verdict import Verdict
from torchbench_native.stats.judgement import Judgement
from torchbench_native.stats.ratios import Ratio, Side


def side_of(headline: Ratio, doubtful_total: float | None, slow: float) -> Side:
    """Classifies a commit. An uncertain, slow total time turns "good" into "unclear", not "bad"."""
    side = headline.side(slow)
    return "unclear" if side == "good" and (doubtful_total or 0) > slow**0.5 else side


class GoodOrBad(Verdict):
    """Tells two known levels apart, which needs far fewer samples than showing equivalence."""

    def __init__(self, options: StoppingOptions, slow: float) -> None:
        """Sets up the rule. `slow` is the ratio of the bad commit's time to the good one's."""
        super().__init__(options)
        self._slow = slow

    def _is_open(self, ratio: Ratio) -> bool:
        return ratio.side(self._slow) == "unclear"

    def _decides(self, ratio: Ratio) -> bool:
        return not self._is_open(ratio)

    def _is_settled(self, judged: Judgement) -> bool:
        total = None if judged.total_leads or judged.other is None else judged.other.value
        return side_of(judged.headline, total, self._slow) != "unclear"
