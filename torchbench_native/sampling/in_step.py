"""The turns of a model's replicas, which all start each round at the same moment."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torchbench_native.processes.sampler import Block, Sampler
from torchbench_native.sampling.turns import count_for

ROUNDS = 8
_FILLER_NS = 1e6


def _fill(sampler: Sampler) -> None:
    """Makes calls that keep the machine loaded, and are not used as samples."""
    sampler.take(count_for(sampler, _FILLER_NS))


@dataclass
class RoundInStep:
    """One replica's turn in one round. All replicas work at once, and one also works alone."""

    index: int
    works_alone: bool
    meet: Callable[[Callable[[], None] | None], None]  # a barrier, and what to do while waiting
    calls: int | None  # None for as many as fit the budget
    budget: float  # seconds, for all the rounds together
    together: list[Block] = field(default_factory=list)
    alone: list[Block] = field(default_factory=list)

    def _timed(self, sampler: Sampler) -> list[Block]:
        _fill(sampler)  # the first call after a wait is slow
        start, deadline = len(sampler.blocks), time.monotonic() + self.budget / ROUNDS / 2
        if self.calls is not None:
            sampler.take(self.calls)
        while self.calls is None and (len(sampler.blocks) == start or time.monotonic() < deadline):
            sampler.take(count_for(sampler, max(deadline - time.monotonic(), 0) * 1e9))
        return sampler.blocks[start:]

    def take(self, sampler: Sampler) -> list[float]:
        for together in (True, False) if self.index % 2 else (False, True):
            self.meet(None)
            if together:
                self.together = self._timed(sampler)
                # Keeps the load on until the slowest replica ends.
                self.meet(lambda: _fill(sampler))
            elif self.works_alone:
                self.alone = self._timed(sampler)
        self.meet(None)  # no replica continues while another still works alone
        return []
