"""From two sets of times to a ratio, an interval and a verdict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torchbench_native.stats.intervals import ALPHA, Interval, anytime_radius
from torchbench_native.stats.order import median
from torchbench_native.stats.summary import Summary

Verdict = Literal["faster", "slower", "equivalent", "inconclusive"]

# Assumed, not measured: how far the machine may have moved between two separate measurements.
# No sample inside either can show it. One process says less about the next than several do.
UNPAIRED_ALLOWANCE = {"processes": 0.05, "samples": 0.10}


@dataclass(frozen=True)
class Ratio:
    """Candidate time over baseline time, as a logarithm and its 95% half-width."""

    log: float
    radius: float

    @property
    def value(self) -> float:
        return math.exp(self.log)

    @property
    def interval(self) -> Interval | None:
        if self.radius > 100:
            return None
        return math.exp(self.log - self.radius), math.exp(self.log + self.radius)

    def verdict(self, margin: float) -> Verdict:
        """Two copies of one model really differ a little, so only passing the margin counts."""
        edge = math.log1p(margin)
        if self.log - self.radius > edge:
            return "slower"
        if self.log + self.radius < -edge:
            return "faster"
        return "equivalent" if abs(self.log) + self.radius <= edge else "inconclusive"

    def exceeds(self, slowdown: float) -> bool | None:
        """Whether the candidate is slower by more than this share; None if we cannot tell."""
        distance = self.log - math.log1p(slowdown)
        return None if abs(distance) <= self.radius else distance > 0

    def effort_to_settle(self, margin: float) -> float:
        """How many times as much data would give a verdict, were the estimate to stay put."""
        room = abs(abs(self.log) - math.log1p(margin))
        return (self.radius / room) ** 2 if room else math.inf


def paired_log_ratio(baseline: Sequence[float], candidate: Sequence[float]) -> float:
    """One replicate's value, from the two sides' times in the same rounds."""
    return median([math.log(b / a) for a, b in zip(baseline, candidate, strict=True)])


def paired_ratio(replicates: Sequence[float], comparisons: int = 1) -> Ratio:
    """The comparisons share one error budget (Bonferroni)."""
    return Ratio(sum(replicates) / len(replicates), anytime_radius(replicates, ALPHA / comparisons))


def unpaired_ratio(baseline: Summary, candidate: Summary) -> Ratio:
    log = math.log(candidate.p50 / baseline.p50)
    arms = []
    for side in (baseline, candidate):
        if side.interval_scope == "processes" and side.sampling_error is not None:
            # Not its interval, whose allowance for the machine is covered by the one below.
            low, high = side.p50, side.p50 * (1 + side.sampling_error)
        elif side.interval is not None:
            low, high = side.interval
        elif side.n >= 3:
            low, high = side.p0, side.p100
        else:
            return Ratio(log, math.inf)
        arms.append(math.log(max(high / side.p50, side.p50 / low)) if low > 0 else math.inf)
    allowance = max(
        UNPAIRED_ALLOWANCE[side.interval_scope or "samples"] for side in (baseline, candidate)
    )
    return Ratio(log, math.hypot(*arms) + math.log1p(allowance))
