"""Runs a model until its time is steady, and decides how many calls make one sample."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence

from torchbench_native._native.tape import TAPE_SAMPLES
from torchbench_native.measure.sampler import Sampler
from torchbench_native.stats.patterns import steady

# TorchScript profiles its first call and optimises in its second.
_SLOW_CALLS = 2
_FIRST_BLOCK_NS = 3e6
_LONG_CALL_NS = 50e6
_TURN_NS = 1.5e6
# The first call of a turn finds the other model in the caches; a median of three ignores it.
_CACHES_MATTER_BELOW_NS = 20e6
# In clock reads: a call under the first is batched, until a sample reaches the second.
TOO_SHORT, _LONG_ENOUGH = 100, 500


def _choose_batch(sampler: Sampler, per_call_ns: float) -> None:
    clock = sampler.opened.clock_ns
    if sampler.batchable and per_call_ns < TOO_SHORT * clock:
        sampler.batch = 2 ** math.ceil(math.log2(_LONG_ENOUGH * clock / max(per_call_ns, 1)))
    else:
        sampler.batch = 1


def typical_ns(sampler: Sampler, samples: Sequence[float]) -> float:
    """The time of a call. A median over different shapes would be just one shape's."""
    middle = statistics.median if sampler.cycle == 1 else statistics.fmean
    return max(middle(samples), 1e-3)


def count_for(sampler: Sampler, duration_ns: float, least: int = 1) -> int:
    """How many samples fill a duration, in whole turns of the shapes."""
    latest = sampler.blocks[-1].columns["elapsed"]
    count = max(least, round(duration_ns / (typical_ns(sampler, latest) * sampler.batch)))
    return math.ceil(min(count, TAPE_SAMPLES - sampler.cycle + 1) / sampler.cycle) * sampler.cycle


def turn_length(sampler: Sampler) -> int:
    """How many samples to take before something else has its turn."""
    if not sampler.blocks:
        return sampler.cycle
    latest = typical_ns(sampler, sampler.blocks[-1].columns["elapsed"])
    return count_for(sampler, _TURN_NS, 3 if latest < _CACHES_MATTER_BELOW_NS else 1)


def warm_up_exactly(sampler: Sampler, calls: int, may_batch: bool) -> None:
    left = calls - len(sampler.column(warmup=True))
    while left > 0:  # in short blocks, so that a timeout means one slow call and not many
        left -= len(sampler.take(left, warmup=True, budget_ns=_LONG_CALL_NS))
    if calls and may_batch:
        _choose_batch(sampler, min(sampler.column(warmup=True)))


def warm_up(sampler: Sampler, seconds: Callable[[], float], limit: float, may_batch: bool) -> bool:
    """Returns whether the time settled within `limit` seconds of the first call's end."""
    if not sampler.blocks:
        sampler.take(1, warmup=True)
    sampler.take(sampler.cycle - 1, warmup=True)  # each shape's first call may compile
    deadline = seconds() + limit
    sampler.take((_SLOW_CALLS - 1) * sampler.cycle, warmup=True)
    earlier: list[float] = []
    least = 1
    while True:
        quick = typical_ns(sampler, sampler.blocks[-1].columns["elapsed"]) < _LONG_CALL_NS
        budget = None if sampler.cycle > 1 else max(deadline - seconds(), 0) * 1e9
        count = count_for(sampler, _FIRST_BLOCK_NS, max(least, 3 if quick else 1))
        later = sampler.take(count, warmup=True, budget_ns=budget)
        batch = sampler.batch
        if may_batch:
            _choose_batch(sampler, typical_ns(sampler, later))
        rebatched = not batch / 2 <= sampler.batch <= batch * 2
        whole = len(later) == count
        if earlier and whole and not rebatched and steady(earlier, later):
            return True
        if seconds() >= deadline:
            return False
        # Longer blocks bring out a slow trend.
        earlier, least = later, 1 if rebatched else count * 2 if earlier else count


def calls_until_steady(sampler: Sampler) -> int | None:
    """After a warm-up that settled: how many calls the next process needs, if they are long.

    The last two blocks only proved that the time was steady, which a long call need not do twice.
    """
    if typical_ns(sampler, sampler.blocks[-1].columns["elapsed"]) < _CACHES_MATTER_BELOW_NS:
        return None
    return sum(len(block.columns["elapsed"]) for block in sampler.blocks[:-2])
