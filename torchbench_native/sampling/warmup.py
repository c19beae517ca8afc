"""The one warm-up: runs a model until its time is steady, and decides whether to batch calls."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torchbench_native.processes.sampler import Sampler
from torchbench_native.sampling.turns import CACHES_MATTER_BELOW_NS, count_for, typical_ns
from torchbench_native.stats.patterns import steady

_FIRST_BLOCK_NS = 3e6
_LONG_CALL_NS = 50e6
# In clock reads: a call under the first is batched, until a sample reaches the second.
TOO_SHORT, _LONG_ENOUGH = 100, 500


@dataclass
class WarmUp:
    """For one model. What it learns in one process shortens the warm-up in the next."""

    calls: int | None  # exactly this many; otherwise until the time is steady
    seconds: float = 0  # at most, from the end of the first call
    batches: bool = False  # calls that are too short for the clock
    # Later processes get at most this many times as long as the quickest took to settle.
    stretch: float = math.inf
    _quickest: float = math.inf
    _calls_needed: int | None = None

    def first_call(self, sampler: Sampler) -> None:
        """It may compile for minutes, so no budget includes it."""
        if self.calls != 0 and not sampler.blocks:
            sampler.take(1, warmup=True)

    def run(self, sampler: Sampler, clock: Callable[[], float]) -> None:
        if (calls := self._calls_needed if self.calls is None else self.calls) is not None:
            self._exactly(sampler, calls)
            return
        self.first_call(sampler)
        began = clock()
        sampler.settled = self._until_steady(sampler, clock)
        if sampler.settled:
            self._quickest = min(self._quickest, clock() - began)
        # The last two blocks only proved the time steady, which a long call need not do twice.
        if sampler.settled and typical_ns(sampler) >= CACHES_MATTER_BELOW_NS:
            self._calls_needed = sum(len(each.columns["elapsed"]) for each in sampler.blocks[:-2])

    def _choose_batch(self, sampler: Sampler, per_call_ns: float) -> None:
        clock_ns, sampler.batch = sampler.opened.clock_ns, 1
        if self.batches and sampler.batchable and per_call_ns < TOO_SHORT * clock_ns:
            sampler.batch = 2 ** math.ceil(math.log2(_LONG_ENOUGH * clock_ns / max(per_call_ns, 1)))

    def _exactly(self, sampler: Sampler, calls: int) -> None:
        left = calls - len(sampler.column(warmup=True))
        while left > 0:  # in short blocks, so that a timeout means one slow call and not many
            left -= len(sampler.take(left, warmup=True, budget_ns=_LONG_CALL_NS))
        if calls:
            self._choose_batch(sampler, min(sampler.column(warmup=True)))

    def _until_steady(self, sampler: Sampler, clock: Callable[[], float]) -> bool:
        """Returns whether the time settled before the limit."""
        sampler.take(sampler.cycle - 1, warmup=True)  # each shape's first call may compile
        deadline = clock() + min(self.seconds, self.stretch * self._quickest)
        # TorchScript profiles its first call and optimises in its second.
        sampler.take(sampler.cycle, warmup=True)
        earlier: list[float] = []
        least = 1
        while True:
            quick = typical_ns(sampler) < _LONG_CALL_NS
            budget = None if sampler.cycle > 1 else max(deadline - clock(), 0) * 1e9
            count = count_for(sampler, _FIRST_BLOCK_NS, max(least, 3 if quick else 1))
            later, batch = sampler.take(count, warmup=True, budget_ns=budget), sampler.batch
            self._choose_batch(sampler, typical_ns(sampler, later))
            rebatched = not batch / 2 <= sampler.batch <= batch * 2
            if earlier and len(later) == count and not rebatched and steady(earlier, later):
                return True
            if clock() >= deadline:
                return False
            # Longer blocks bring out a slow trend.
            earlier, least = later, 1 if rebatched else count * 2 if earlier else count
