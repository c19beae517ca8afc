"""FAI-PEP's statistics, plus p99 and an interval for the median."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from torchbench_native.stats.intervals import Interval, Scope, mean_and_stdev, median_interval
from torchbench_native.stats.order import median_deviation, ordered, percentile

_PERCENTILES = (0, 10, 50, 90, 99, 100)
_SAMPLES_BEYOND_A_TAIL = 10
# Assumed: how far a machine's speed moves from one run to the next. A run of a few seconds can sit
# inside one calm spell, where its processes agree to 0.3% and the next run's are 3% away.
WANDER = 0.03


@dataclass(frozen=True)
class Summary:
    """Linear percentiles, the population's standard deviation and an unscaled MAD."""

    n: int
    mean: float
    stdev: float
    p0: float
    p10: float
    p50: float
    p90: float
    p99: float
    p100: float
    MAD: float
    cv: float | None
    interval: Interval | None
    interval_scope: Scope | None
    # What the samples alone show: the longer arm of their interval, as a share of the median.
    sampling_error: float | None

    def supports(self, percentile: int) -> bool:
        """Whether enough samples lie beyond a percentile for it to be worth showing."""
        return self.n * (100 - percentile) >= 100 * _SAMPLES_BEYOND_A_TAIL


def summarize(runs: Sequence[Sequence[float]], wander: float = 0.0) -> Summary | None:
    """Pools the samples of each process. None when there are none.

    `wander` widens an interval over processes, which is meant to hold for the next run too.
    """
    runs = [run for run in runs if len(run)]
    if not runs:
        return None
    values = list(chain(*runs))
    ascending = ordered(values)
    mean, stdev = mean_and_stdev(values)
    p0, p10, p50, p90, p99, p100 = (percentile(ascending, rank) for rank in _PERCENTILES)
    deviation = median_deviation(ascending, p50)
    interval, scope = median_interval(runs, p50, values)
    error = max(p50 - interval[0], interval[1] - p50) / abs(p50) if interval and p50 else None
    if scope == "processes" and interval is not None:
        below, above = (math.hypot(math.log(end / p50), math.log1p(wander)) for end in interval)
        interval = p50 / math.exp(below), p50 * math.exp(above)
    percentiles, cv = (p0, p10, p50, p90, p99, p100), stdev / mean if mean else None
    return Summary(len(values), mean, stdev, *percentiles, deviation, cv, interval, scope, error)
