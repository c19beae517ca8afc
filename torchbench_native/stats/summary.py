"""FAI-PEP's statistics, plus p99 and an interval for the median."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchbench_native.stats.intervals import Interval, Scope, median_interval

_SAMPLES_BEYOND_A_TAIL = 10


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

    def supports(self, percentile: int) -> bool:
        """Whether enough samples lie beyond a percentile for it to be worth showing."""
        return self.n * (100 - percentile) >= 100 * _SAMPLES_BEYOND_A_TAIL

    @property
    def relative_error(self) -> float:
        """The interval's longer arm, as a share of the median."""
        if self.interval is None or self.p50 == 0:
            return float("inf")
        return max(self.p50 - self.interval[0], self.interval[1] - self.p50) / abs(self.p50)


def summarize(runs: Sequence[Sequence[float]]) -> Summary | None:
    """Pools the samples of each process. None when there are none."""
    arrays = [np.asarray(run, dtype=np.float64) for run in runs if len(run)]
    if not arrays:
        return None
    values = np.concatenate(arrays)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, stdev, median = float(values.mean()), float(values.std()), float(np.median(values))
        p0, p10, p90, p99, p100 = map(float, np.percentile(values, [0, 10, 90, 99, 100]))
        deviation = float(np.median(np.abs(values - median)))
        interval, scope = median_interval(arrays)
    cv = stdev / mean if mean else None
    return Summary(
        len(values), mean, stdev, p0, p10, median, p90, p99, p100, deviation, cv, interval, scope
    )
