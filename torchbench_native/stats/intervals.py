"""Confidence intervals. docs/method.md gives the reasons."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from torchbench_native.stats.order import WORTH_NUMPY, median, stretch_medians

Interval = tuple[float, float]
Scope = Literal["processes", "samples"]

ALPHA = 0.05
FEWEST_REPLICATES = 4
MOST_STRETCHES = 20
# The mixture's prior precision. Any value is valid; this one is tightest from 5 to 30 replicates.
_PRIOR = 0.15


def mean_and_stdev(values: Sequence[float]) -> tuple[float, float]:
    """The population's standard deviation."""
    if len(values) >= WORTH_NUMPY:
        import numpy

        array = numpy.fromiter(values, float, len(values))
        return float(array.mean()), float(array.std())
    mean = sum(values) / len(values)
    return mean, math.sqrt(sum([(value - mean) * (value - mean) for value in values]) / len(values))


def anytime_factor(n: int, alpha: float = ALPHA) -> float:
    """A half-width for the mean, in standard deviations, that holds however often we look.

    A t interval checked after every replicate errs far more often than alpha. This is the
    confidence sequence from the scale-invariant Gaussian mixture martingale, by Ville's inequality.
    """
    if n < FEWEST_REPLICATES:
        return math.inf
    weight = n + _PRIOR
    root = (alpha**2 * _PRIOR / weight) ** (1 / n)
    if root * weight <= _PRIOR:
        return math.inf
    return math.sqrt((1 - root) * weight / (root * weight - _PRIOR))


def anytime_radius(values: Sequence[float], alpha: float = ALPHA) -> float:
    factor = anytime_factor(len(values), alpha)
    return factor * mean_and_stdev(values)[1] if math.isfinite(factor) else math.inf


def order_interval(values: Sequence[float]) -> Interval | None:
    """The sign test's interval for a median, which assumes no distribution. Needs six values."""
    n = len(values)
    outside, tail = 0, 0.0
    while (tail := tail + math.comb(n, outside) / 2**n) <= ALPHA / 2:
        outside += 1
    if outside == 0:
        return None
    ordered = sorted(values)
    return float(ordered[outside - 1]), float(ordered[n - outside])


def median_interval(
    runs: Sequence[Sequence[float]], centre: float, pooled: Sequence[float] | None = None
) -> tuple[Interval, Scope] | tuple[None, None]:
    """A 95% interval round the median of all samples, and which variation it covers."""
    if len(runs) >= FEWEST_REPLICATES and min(medians := [median(run) for run in runs]) > 0:
        factor = math.exp(min(anytime_radius([math.log(each) for each in medians]), 700))
        # Where processes have one of two speeds, the median may well lie at the other.
        low, high = order_interval(medians) or (centre, centre)
        return (min(centre / factor, low), max(centre * factor, high)), "processes"
    pooled = list(chain(*runs)) if pooled is None else pooled
    bounds = order_interval(stretch_medians(pooled, MOST_STRETCHES))
    if bounds is None:
        return None, None
    return (min(bounds[0], centre), max(bounds[1], centre)), "samples"
