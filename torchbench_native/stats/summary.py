"""FAI-PEP's statistics, plus p99 and a confidence interval for the median."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from torchbench_native.stats.intervals import (
    FEWEST_PROCESS_MEDIANS,
    MOST_STRETCHES,
    Interval,
    Scope,
    mean_and_stdev,
    median_interval,
    range_of_speeds,
)
from torchbench_native.stats.order import (
    median,
    median_deviation,
    ordered,
    percentile,
    percentile_by_run,
    sorted_stretches,
)

_PERCENTILES = (0, 10, 50, 90, 99, 100)
_SAMPLES_BEYOND_A_TAIL = 10
# The assumed minimum drift of a machine's speed between runs. A run of a few seconds can fall in
# one calm period, where its processes agree to 0.3% although the next run's are 3% away.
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
    # The error from the samples alone: the longer side of their interval, as a share of the median.
    sampling_error: float | None

    def supports(self, percentile: int) -> bool:
        """Whether enough samples lie beyond a percentile for it to be worth showing."""
        return self.n * (100 - percentile) >= 100 * _SAMPLES_BEYOND_A_TAIL


def _percentiles(
    ascending: Sequence[float], runs: Sequence[Sequence[float]], by_process: bool
) -> list[float]:
    """Returns the percentiles, weighting processes equally although fast ones give more samples."""
    counts = [len(run) for run in runs]
    if not by_process or len(runs) < FEWEST_PROCESS_MEDIANS or max(counts) - min(counts) <= 1:
        return [percentile(ascending, rank) for rank in _PERCENTILES]
    runs = [ordered(run) for run in runs]
    return [percentile_by_run(ascending, runs, rank) for rank in _PERCENTILES]


def _with_drift(
    interval: Interval, centre: float, fastest: float, runs: Sequence[Sequence[float]], least: float
) -> Interval:
    """Widens an interval for drift between runs, estimated from the drift between processes."""
    drift = max(math.log1p(least), mean_and_stdev([math.log(median(run)) for run in runs])[1])
    below, above = (math.hypot(math.log(end / centre), drift) for end in interval)
    # Noise only adds time, so no run's median will be far below this one's fastest sample.
    floor = min(fastest, centre / (1 + least))
    return max(centre / math.exp(below), floor), centre * math.exp(above)


def summarize(runs: Sequence[Sequence[float]], wander: float = 0.0) -> Summary | None:
    """Summarises the pooled samples of all processes, or returns None if there are none.

    Give `wander` for times from our own processes. The confidence interval is then widened for
    drift, so that it also holds for the next run.
    """
    runs = as_taken = [run for run in runs if len(run)]
    if not runs:
        return None
    # Each sample is sorted only once. Every later sort merges lists that are in order already.
    if len(runs) >= FEWEST_PROCESS_MEDIANS and min(map(min, runs)) > 0:
        runs = [ordered(run) for run in runs]
        values = [*chain(*runs)]
    else:
        values = [*chain(*sorted_stretches([*chain(*runs)], MOST_STRETCHES))]
    ascending = ordered(values)
    mean, stdev = mean_and_stdev(values)
    p0, p10, p50, p90, p99, p100 = _percentiles(ascending, runs, by_process=wander > 0)
    deviation = median_deviation(ascending, p50)
    interval, scope = median_interval(runs, p50, values)
    error = max(p50 - interval[0], interval[1] - p50) / abs(p50) if interval and p50 else None
    if wander and scope == "processes" and interval is not None:
        low, high = range_of_speeds(as_taken, p50)
        interval = _with_drift(
            (min(interval[0], low), max(interval[1], high)), p50, p0, runs, wander
        )
    percentiles, cv = (p0, p10, p50, p90, p99, p100), stdev / mean if mean else None
    return Summary(len(values), mean, stdev, *percentiles, deviation, cv, interval, scope, error)
