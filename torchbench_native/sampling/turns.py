"""Turns: what a stopping rule asks the loop to measure, and how many samples to take at a time."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torchbench_native._native.sample_buffer import BUFFER_SAMPLES
from torchbench_native.errors import BenchmarkError
from torchbench_native.processes.sampler import Sampler

_TURN_NS = 1.5e6
# Below this call time, the first call of a turn is slowed by the other model's data in the caches.
# A median of three calls ignores it.
CACHES_MATTER_BELOW_NS = 20e6


class Turn(Protocol):
    """A unit of measuring, which a stopping rule describes and the loop runs."""

    def take(self, sampler: Sampler) -> list[float]:
        """Returns the samples that count towards the round."""


@dataclass(frozen=True)
class TakeSamples:
    """A turn of `count` samples, or of as many as start within the budget."""

    count: int
    budget_ns: float | None = None
    on_failure: Callable[[BenchmarkError], None] | None = None  # called instead of raising

    def take(self, sampler: Sampler) -> list[float]:
        try:
            return sampler.take(self.count, budget_ns=self.budget_ns)
        except BenchmarkError as error:
            if self.on_failure is None:
                raise
            self.on_failure(error)
            return []


def typical_ns(sampler: Sampler, samples: Sequence[float] | None = None) -> float:
    """A call's typical time, by default in the last block.

    With several shapes it is the mean, because a median would reflect only one shape.
    """
    middle = statistics.median if sampler.cycle == 1 else statistics.fmean
    return max(middle(samples or sampler.blocks[-1].columns["elapsed"]), 1e-3)


def by_cycle(times: Sequence[float], cycle: int) -> list[float]:
    """The mean call time in each whole cycle of the shapes."""
    return [sum(times[i : i + cycle]) / cycle for i in range(0, len(times) - cycle + 1, cycle)]


def count_for(sampler: Sampler, duration_ns: float, least: int = 1) -> int:
    """How many samples fill a duration, in whole cycles of the shapes."""
    if not sampler.blocks:
        return sampler.cycle
    count = max(least, round(duration_ns / (typical_ns(sampler) * sampler.batch)))
    return math.ceil(min(count, BUFFER_SAMPLES - sampler.cycle + 1) / sampler.cycle) * sampler.cycle


def turn_length(sampler: Sampler) -> int:
    """How many samples to take before switching to another model."""
    quick = sampler.blocks and typical_ns(sampler) < CACHES_MATTER_BELOW_NS
    return count_for(sampler, max(_TURN_NS, sampler.shortest_turn_ns), 3 if quick else 1)


def shares(total: int, parts: int, cycle: int) -> list[int]:
    """Splits a count evenly, in whole cycles of the shapes so that none is left unsampled."""
    cycles, rest = divmod(total, cycle)
    parts = max(1, min(parts, cycles))
    each, spare = divmod(cycles, parts)
    counts = [(each + 1) * cycle] * spare + [each * cycle] * (parts - spare)
    counts[-1] += rest
    return counts
