"""Stop after an exact number of samples of each model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.turns import TakeSamples, Turn


@dataclass
class FixedCount(StoppingRule):
    """Takes fixed counts. A replicate that ends early leaves the rest of its count to the next."""

    counts: Sequence[int]  # for each replicate
    longest_turn: int | None = None  # in samples
    block_ns: float | None = None  # a turn ends after this long, so that progress can be shown
    is_spent: Callable[[Sampler], bool] = lambda _sampler: False  # whether to replace its process

    def _left(self, history: History) -> int:
        return sum(self.counts[: len(history.replicates)]) - history.samples

    def wants_round(self, history: History) -> bool:
        if self._left(history) == 0:
            return False
        return not history.current.rounds or not self.is_spent(history.current.samplers[0])

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        left = self._left(history)
        count = min(left, self.longest_turn or left)
        yield TakeSamples(count, budget_ns=self.block_ns)

    def wants_replicate(self, history: History) -> bool:
        return history.samples < sum(self.counts)

    def progress(self, history: History) -> float:
        return history.samples / sum(self.counts)
