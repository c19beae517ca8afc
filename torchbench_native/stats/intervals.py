"""Confidence intervals for a median.

Across processes, the interval is Student's t on the logarithms of their medians. Each process may
run at one of two speeds, so it is widened to include the sign test's interval too, and every speed
that the machine showed during the run. Drift is added in quadrature. The lower end stops at the
fastest sample, or at 3% under the median if that is lower.

Within one process, it is the sign test's interval over up to 20 consecutive stretches of samples.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from torchbench_native.stats.order import median, stretch_medians, stretches_of
from torchbench_native.stats.student import critical_value

Interval = tuple[float, float]
Scope = Literal["processes", "samples"]

ALPHA = 0.05
FEWEST_PROCESS_MEDIANS = 4
MOST_STRETCHES = 20
_STRETCHES_IN_A_PROCESS, _FEWEST_IN_A_STRETCH, _MOST_IN_A_STRETCH = 10, 3, 51


def mean_and_stdev(values: Sequence[float]) -> tuple[float, float]:
    """Returns the mean and the population standard deviation."""
    mean = sum(values) / len(values)
    return mean, math.dist(values, [mean] * len(values)) / math.sqrt(len(values))


def mean_radius(values: Sequence[float], alpha: float = ALPHA) -> float:
    """The half-width of Student's t confidence interval for the mean."""
    if (n := len(values)) < FEWEST_PROCESS_MEDIANS:
        return math.inf
    return critical_value(alpha, n - 1) * mean_and_stdev(values)[1] / math.sqrt(n - 1)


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
    """Returns a 95% CI for the median of all samples, and which variation it covers."""
    if len(runs) >= FEWEST_PROCESS_MEDIANS and min(medians := [median(run) for run in runs]) > 0:
        factor = math.exp(min(mean_radius([math.log(each) for each in medians]), 700))
        # If processes run at one of two speeds, the true median may be at the other speed.
        low, high = order_interval(medians) or (centre, centre)
        return (min(centre / factor, low), max(centre * factor, high)), "processes"
    pooled = list(chain(*runs)) if pooled is None else pooled
    bounds = order_interval(stretch_medians(pooled, MOST_STRETCHES))
    if bounds is None:
        return None, None
    return (min(bounds[0], centre), max(bounds[1], centre)), "samples"


def _level(samples: Sequence[float]) -> float:
    step = math.ceil(len(samples) / _MOST_IN_A_STRETCH)
    return math.log(max(median(samples[::step]), 1e-9))


def range_of_speeds(runs: Sequence[Sequence[float]], centre: float) -> Interval:
    """The lowest and the highest median that a stretch of consecutive samples had.

    Short stretches also differ by chance, if the model's own calls vary. Groups of samples that are
    spread over a whole process show by how much, and the range is shrunk to leave that out.
    """
    stretches: list[float] = []
    by_chance: list[float] = []
    for run in runs:
        count = max(1, min(_STRETCHES_IN_A_PROCESS, len(run) // _FEWEST_IN_A_STRETCH))
        stretches += map(_level, stretches_of(run, count))
        by_chance.append(mean_and_stdev([_level(run[i::count]) for i in range(count)])[1] ** 2)
    if not (variance := mean_and_stdev(stretches)[1] ** 2):
        return centre, centre
    real = math.sqrt(max(0.0, 1 - sum(by_chance) / len(by_chance) / variance))
    low, high = (
        centre * (math.exp(end) / centre) ** real for end in (min(stretches), max(stretches))
    )
    return low, high


def tied(first: Interval | None, second: Interval | None) -> bool:
    """Whether two confidence intervals overlap. A missing interval counts as a tie."""
    if first is None or second is None:
        return True
    return first[0] <= second[1] and second[0] <= first[1]
