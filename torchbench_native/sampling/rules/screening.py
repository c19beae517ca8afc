"""Stop as soon as it is clear on which side of a threshold the second model's time lies."""

from dataclasses import dataclass

from torchbench_native.sampling.history import History
from torchbench_native.sampling.pairings import rounds_of
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.paired import typical_ratio
from torchbench_native.stats.ratios import Ratio

_FEWEST_ROUNDS, _FEWEST_IF_CLOSE = 4, 10
_HOPELESS, _SHORTEST_SHARE = 2, 0.15


def screened_ratio(history: History) -> Ratio:
    estimate = typical_ratio(rounds_of(history.replicates, 0, 1))
    return Ratio(estimate.log, estimate.radius_of_rounds(ALPHA))


@dataclass
class Screening(StoppingRule):
    """A quick test for a search. It looks often, so its ratio is not one to report."""

    seconds: float
    slowdown: float  # the threshold, which is negative for a gain
    _next_look: int = 2

    def wants_round(self, history: History) -> bool:
        rounds, share = history.current.rounds, self.progress(history)
        if rounds % 2 or (rounds < self._next_look and (share < 1 or not rounds)):
            return True
        self._next_look, ratio = rounds + max(2, rounds // 4), screened_ratio(history)
        if rounds < _FEWEST_ROUNDS or share < _SHORTEST_SHARE:
            return ratio.value < _HOPELESS or share < _SHORTEST_SHARE
        is_open = ratio.exceeds(self.slowdown) is None
        return is_open and (share < 1 or rounds < _FEWEST_IF_CLOSE)

    def progress(self, history: History) -> float:
        return (history.elapsed() - history.current.warm) / self.seconds
