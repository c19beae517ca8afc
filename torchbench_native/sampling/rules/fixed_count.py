"""Stop after exactly so many samples of each model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule


@dataclass
class FixedCount(StoppingRule):
    """A replicate that ends early leaves the rest of its count to the next."""

    counts: Sequence[int]  # for each replicate
    longest_turn: int | None = None  # in samples
    block_ns: float | None = None  # a turn ends after this long, so that progress can be shown
    is_spent: Callable[[Sampler], bool] = lambda _sampler: False  # its process is to be replaced

    def wants_round(self, history: History) -> bool:
        replicate = history.current
        self._left = sum(self.counts[: len(history.replicates)]) - history.samples
        return self._left > 0 and not (replicate.rounds and self.is_spent(replicate.samplers[0]))

    def take_turn(self, sampler: Sampler, history: History) -> list[float]:
        count = min(self._left, self.longest_turn or self._left)
        return sampler.take(count, budget_ns=self.block_ns)

    def wants_replicate(self, history: History) -> bool:
        return history.samples < sum(self.counts)

    def progress(self, history: History) -> float:
        return history.samples / sum(self.counts)
