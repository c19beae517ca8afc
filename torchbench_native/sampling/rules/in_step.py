"""Stop after a fixed number of rounds, which the replicas of a model take together."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torchbench_native.processes.sampler import Block, Sampler
from torchbench_native.sampling.history import History
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.turns import count_for

ROUNDS = 8
_FILLER_NS = 1e6


def _fill(sampler: Sampler) -> None:
    """Calls that keep the load on, and count for nothing."""
    sampler.take(count_for(sampler, _FILLER_NS))


@dataclass
class InStep(StoppingRule):
    """In each round all copies work at once, and one of them also works alone."""

    rank: int
    size: int
    meet: Callable[[Callable[[], None] | None], None]  # a barrier, and what to do while waiting
    counts: Sequence[int | None]  # for each round; None for as many as fit the budget
    budget: float
    together: list[list[Block]] = field(default_factory=list)  # for each round
    alone: dict[int, list[Block]] = field(default_factory=dict)  # for the rounds that were its own

    def wants_round(self, history: History) -> bool:
        self.meet(None)
        return history.current.rounds < len(self.counts)

    def _timed(self, sampler: Sampler, calls: int | None) -> list[Block]:
        _fill(sampler)  # the first call after a wait is slow
        start, deadline = len(sampler.blocks), time.monotonic() + self.budget / ROUNDS / 2
        if calls is not None:
            sampler.take(calls)
        while calls is None and (len(sampler.blocks) == start or time.monotonic() < deadline):
            sampler.take(count_for(sampler, max(deadline - time.monotonic(), 0) * 1e9))
        return sampler.blocks[start:]

    def take_turn(self, sampler: Sampler, history: History) -> list[float]:
        index = history.current.rounds
        for together in (True, False) if index % 2 else (False, True):
            self.meet(None)
            if together:
                self.together.append(self._timed(sampler, self.counts[index]))
                self.meet(lambda: _fill(sampler))  # or the slowest would end on an idle machine
            elif index % self.size == self.rank:
                self.alone[index] = self._timed(sampler, self.counts[index])
        return []
