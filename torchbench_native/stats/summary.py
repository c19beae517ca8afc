"""FAI-PEP's statistics, plus p99 and an interval for the median."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from torchbench_native.stats.intervals import Interval, Scope, mean_and_stdev, median_interval
from torchbench_native.stats.order import ordered, percentile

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
    runs = [run for run in runs if len(run)]
    if not runs:
        return None
    values = list(chain(*runs))
    mean, stdev = mean_and_stdev(values)
    ascending = ordered(values)
    p0, p10, p50, p90, p99, p100 = (percentile(ascending, p) for p in (0, 10, 50, 90, 99, 100))
    # Two sorted runs, which Python's sort merges in one pass.
    deviation = percentile(sorted([abs(value - p50) for value in ascending]), 50)
    cv = stdev / mean if mean else None
    interval, scope = median_interval(runs, p50)
    return Summary(
        len(values), mean, stdev, p0, p10, p50, p90, p99, p100, deviation, cv, interval, scope
    )
