"""Stop after a fixed list of turns, one in each round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.turns import Turn


@dataclass
class FixedRounds(StoppingRule):
    """Follows a plan that was made in advance, as the measurement of replicas does."""

    plan: Sequence[Turn]

    def wants_round(self, history: History) -> bool:
        return history.current.rounds < len(self.plan)

    def turns(self, sampler: Sampler, history: History) -> Iterator[Turn]:
        yield self.plan[history.current.rounds]

    def progress(self, history: History) -> float:
        return history.current.rounds / len(self.plan)
