"""Stop once the last model's ratio to the first is precise, or when the time is up."""

from torchbench_native.options import StoppingOptions
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.elimination import ratio_between
from torchbench_native.sampling.rules.verdict import Verdict
from torchbench_native.stats.paired import FEWEST_REPLICATES

FEWEST_ROUNDS = 4  # in a replicate
# An interval is precise if its half-width is within 5%, or within a sixth of the ratio's distance
# from 1. Three replicates often agree by chance, so they are accepted only for lack of time.
_PRECISE_RADIUS, _PRECISE_SHARE, _USUAL_REPLICATES = 0.05, 1 / 6, 4


class Confirmation(Verdict):
    """Takes short replicates of models that are slow to open, up to `options.processes`."""

    def __init__(self, options: StoppingOptions, each_seconds: float, seconds: float) -> None:
        """Each replicate samples for `each_seconds`. All should end within `seconds`."""
        super().__init__(options)
        self._each_seconds, self._seconds = each_seconds, seconds

    def wants_round(self, history: History) -> bool:
        replicate = history.current
        if replicate.rounds < FEWEST_ROUNDS or replicate.rounds % 2:
            return True
        return history.elapsed() - replicate.warm < self._each_seconds

    def wants_replicate(self, history: History) -> bool:
        if (done := len(history.replicates)) < FEWEST_REPLICATES:
            return True
        next_end = history.first_opening + history.after_another_replicate()
        if done == self._options.processes or next_end > self._seconds:
            return False
        total = ratio_between(history, len(history.executor.specs) - 1, 0)
        is_precise = total.radius <= max(_PRECISE_RADIUS, _PRECISE_SHARE * abs(total.log))
        return done < _USUAL_REPLICATES or not is_precise
