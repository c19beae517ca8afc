"""Turns two sets of times into a ratio, a confidence interval and a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torchbench_native.stats.intervals import (
    ALPHA,
    MOST_STRETCHES,
    Interval,
    mean_radius,
)
from torchbench_native.stats.student import critical_value
from torchbench_native.stats.summary import Summary

Verdict = Literal["faster", "slower", "equivalent", "inconclusive"]
Side = Literal["good", "bad", "unclear"]  # of a commit, in a bisection

# How far the machine's speed may drift between two separate measurements. This is assumed, because
# no sample inside either can show it. A single process gets a larger allowance than several.
UNPAIRED_ALLOWANCE = {"processes": 0.05, "samples": 0.10}


@dataclass(frozen=True)
class Ratio:
    """Candidate time over baseline time, as a logarithm and its 95% half-width."""

    log: float
    radius: float

    @classmethod
    def from_interval(cls, value: float, interval: Interval | None) -> "Ratio":
        log = math.log(value)
        return cls(log, math.log(interval[1]) - log if interval else math.inf)

    @property
    def value(self) -> float:
        return math.exp(self.log)

    @property
    def interval(self) -> Interval | None:
        if self.radius > 100:
            return None
        return math.exp(self.log - self.radius), math.exp(self.log + self.radius)

    def verdict(self, margin: float) -> Verdict:
        """The verdict. A difference must exceed the margin, since even identical copies differ."""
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

    def side(self, slow: float) -> Side:
        """Classifies the ratio as 1 (good) or `slow` (bad), once the farther one is ruled out."""
        if self.log > math.log(slow) / 2:
            return "bad" if self.log - self.radius > 0 else "unclear"
        return "good" if self.log + self.radius < math.log(slow) else "unclear"

    def effort_to_settle(self, margin: float) -> float:
        """How many times as much data a verdict would need, if the estimate did not change."""
        room = abs(abs(self.log) - math.log1p(margin))
        return (self.radius / room) ** 2 if room else math.inf


def mean_ratio(logs: Sequence[float], comparisons: int = 1) -> Ratio:
    """The mean of independent log ratios, with a Bonferroni correction for the comparisons."""
    return Ratio(sum(logs) / len(logs), mean_radius(logs, ALPHA / comparisons))


def _arm(side: Summary, processes: int, alpha: float) -> float:
    """One side's own uncertainty, as a logarithm."""
    if side.interval_scope == "processes" and side.sampling_error is not None:
        # The side's interval is not used: it includes an allowance for drift, which is added once
        # for both sides.
        widening = critical_value(alpha, processes - 1) / critical_value(ALPHA, processes - 1)
        return widening * math.log1p(side.sampling_error)
    low, high = side.interval or (side.p0, side.p100)
    if side.n < 3 or low <= 0:
        return math.inf
    freedom = min(side.n, MOST_STRETCHES) - 1
    widening = critical_value(alpha, freedom) / critical_value(ALPHA, freedom)
    return widening * math.log(max(high / side.p50, side.p50 / low))


def unpaired_ratio(
    baseline: Summary, candidate: Summary, processes: Sequence[int], comparisons: int = 1
) -> Ratio:
    """The ratio of two separate measurements, with a Bonferroni correction.

    `processes` holds each side's number of processes.
    """
    sides, alpha = (baseline, candidate), ALPHA / comparisons
    arms = [_arm(side, count, alpha) for side, count in zip(sides, processes, strict=True)]
    allowance = max(UNPAIRED_ALLOWANCE[side.interval_scope or "samples"] for side in sides)
    drift = math.log1p(allowance) * critical_value(alpha) / critical_value(ALPHA)
    return Ratio(math.log(candidate.p50 / baseline.p50), math.hypot(*arms) + drift)
