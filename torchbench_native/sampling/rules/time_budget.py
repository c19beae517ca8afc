"""Stop when the time is up. There is one replicate, and its warm-up does not count."""

from dataclasses import dataclass

from torchbench_native.options import PROFILE_SECONDS
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import PATIENCE_SECONDS, StoppingRule

_FEWEST_ROUNDS = 6
MOST_ROUNDS = 400  # for the default budget


@dataclass
class TimeBudget(StoppingRule):
    """A time budget for profiles, with a cap on rounds because recorders have limited room."""

    budget: float
    max_time: float | None
    fewest_rounds: int = 1  # these run whatever the time limit

    def wants_round(self, history: History) -> bool:
        rounds, elapsed = history.current.rounds, history.elapsed() - history.current.warm
        limit = self.budget if rounds >= _FEWEST_ROUNDS else self.max_time or PATIENCE_SECONDS
        has_room = rounds < MOST_ROUNDS * self.budget / PROFILE_SECONDS
        return rounds < self.fewest_rounds or (elapsed < limit and has_room)

    def progress(self, history: History) -> float:
        return (history.elapsed() - history.current.warm) / self.budget
