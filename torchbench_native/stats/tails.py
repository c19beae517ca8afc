"""Latency percentiles: their confidence intervals, and tests of whether a bound is met."""

import functools
import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

from torchbench_native.stats.intervals import ALPHA, MOST_STRETCHES

# The significance level for confirming a bound, as in MLPerf's LoadGen.
DOUBT = 0.01
_LIKE_NORMAL_FROM = 1000  # misses


def chance_of_at_most(misses: int, requests: int, share: float) -> float:
    """The binomial probability of at most `misses`, if each request misses with chance `share`."""
    if share <= 0 or misses >= requests:
        return 1.0
    if share >= 1 or misses < 0:
        return 0.0
    if misses >= _LIKE_NORMAL_FROM:
        mean = requests * share
        return NormalDist(mean, math.sqrt(mean * (1 - share))).cdf(misses + 0.5)
    log_term, total = requests * math.log1p(-share), 0.0
    for count in range(misses + 1):
        total += math.exp(log_term)
        log_term += math.log((requests - count) / (count + 1) * share / (1 - share))
    return min(1.0, total)


@functools.cache
def requests_needed(misses: int, percentile: float) -> int:
    """The number of requests needed to confirm the bound, if this many of them miss it."""
    share = 1 - percentile / 100
    counts = range(int(10 * (misses + 1) / share))
    return bisect_left(counts, True, key=lambda n: chance_of_at_most(misses, n, share) < DOUBT)


def misses_allowed(requests: int, percentile: float) -> int:
    """The most misses with which so many requests confirm the bound, or -1 if they are too few."""
    share = 1 - percentile / 100
    counts = range(int(requests * share) + 1)
    return (
        bisect_left(counts, True, key=lambda k: chance_of_at_most(k, requests, share) >= DOUBT) - 1
    )


def is_shown_to_miss(misses: int, requests: int, percentile: float) -> bool:
    return 1 - chance_of_at_most(misses - 1, requests, 1 - percentile / 100) < DOUBT


def _clustering(samples: Sequence[float], threshold: float) -> float:
    """The factor by which bursts of slow responses inflate the variance of their count."""
    n, count = len(samples), min(MOST_STRETCHES, len(samples))
    stretches = [samples[n * i // count : n * (i + 1) // count] for i in range(count)]
    shares = [fmean(each > threshold for each in stretch) for stretch in stretches]
    share = fmean(shares)
    if count < 2 or not 0 < share < 1:
        return 1.0
    return max(1.0, variance(shares) * n / count / (share * (1 - share)))


def percentile_interval(
    samples: Sequence[float], percentile: float
) -> tuple[float, float | None] | None:
    """A 95% CI from order statistics. It has no upper end until the tail has enough samples."""
    ascending, share = sorted(samples), 1 - percentile / 100
    if len(samples) * share < 1:
        return None
    burst = _clustering(samples, ascending[-1 - int(len(samples) * share)])
    independent = max(1, round(len(samples) / burst))
    beyond = range(independent + 1)
    fewest, most = (
        bisect_left(beyond, chance, key=lambda k: chance_of_at_most(k, independent, share))
        for chance in (ALPHA / 2, 1 - ALPHA / 2)
    )
    low = ascending[max(0, len(samples) - math.ceil((most + 1) * burst))]
    return low, ascending[-max(1, int(fewest * burst))] if fewest else None
