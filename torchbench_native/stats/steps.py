"""Change-point detection: where a benchmark's level changed in a sequence of results."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from torchbench_native.stats.order import median

_SMALLEST_STEP = math.log(1.05)  # a machine drifts nearly this much by itself
# With fewer results, real steps would be mistaken for scatter, so a fixed scatter is assumed.
_FEWEST_FOR_SCATTER, _ASSUMED_SCATTER = 8, 0.025
# The likelihood ratio that bounds a 95% confidence set for a change point.
_NEARLY_AS_LIKELY = 7.35


def best_split(values: Sequence[float], fewest: int = 1) -> int:
    """Where two constant levels, each of at least `fewest` values, fit best by least squares."""
    n, sums = len(values), list(accumulate(values))

    def separation(left: int) -> float:
        """Otsu's between-class variance."""
        gap = (sums[-1] - sums[left - 1]) / (n - left) - sums[left - 1] / left
        return gap**2 * left * (n - left)

    return max(range(fewest, n - fewest + 1), key=separation)


def _squared_deviations(values: Sequence[float]) -> float:
    mean = math.fsum(values) / len(values)
    return math.fsum((each - mean) ** 2 for each in values)


def _scatter(logs: Sequence[float]) -> float:
    """Estimates the noise from differences between neighbours, which a step hardly affects."""
    if len(logs) < _FEWEST_FOR_SCATTER:
        return _ASSUMED_SCATTER
    return 1.4826 * median([abs(b - a) for a, b in pairwise(logs)]) / math.sqrt(2)


def _pieces(logs: Sequence[float]) -> list[int]:
    """Splits the series until each piece is flat, since one cut misses a level that returns."""
    cuts, pending = [0, len(logs)], [(0, len(logs))]
    while pending:
        start, end = pending.pop()
        if max(logs[start:end]) - min(logs[start:end]) > _SMALLEST_STEP:
            cuts.append(cut := start + best_split(logs[start:end]))
            pending += [(start, cut), (cut, end)]
    return sorted(cuts)


def _weighted_median(values: Sequence[float], weights: Sequence[float]) -> float:
    ordered = sorted(zip(values, weights, strict=True))
    reached = list(accumulate(weight for _, weight in ordered))
    half = reached[-1] / 2
    low, high = (bisect_left(reached, half * each) for each in (1 - 1e-9, 1 + 1e-9))
    return (ordered[low][0] + ordered[high][0]) / 2


def steps(levels: Sequence[float], errors: Sequence[float]) -> dict[int, float]:
    """The index at which each new level starts, and its ratio to the level before.

    `errors` are the half-widths of the levels' own 95% intervals, as shares.
    """
    logs = [math.log(level) for level in levels]
    if len(logs) < 2:
        return {}
    scatter = _scatter(logs)
    # Results are weighted by precision, so that one noisy result cannot hide a step between its
    # precise neighbours.
    weights = [max(min(error, 1e6) / 2, scatter, 1e-4) ** -2 for error in errors]
    # The threshold, in standard errors. It grows with the number of possible cuts, to limit false
    # positives.
    needed = 2 + math.sqrt(2 * math.log(len(logs)))

    def change(start: int, cut: int, end: int) -> float:
        before, after = (
            _weighted_median(logs[a:b], weights[a:b]) for a, b in ((start, cut), (cut, end))
        )
        return after - before

    def strength(start: int, cut: int, end: int) -> float:
        """The size of a step relative to its threshold. Above 1, the step is significant."""
        spread = 1 / sum(weights[start:cut]) + 1 / sum(weights[cut:end])
        return abs(change(start, cut, end)) / max(_SMALLEST_STEP, needed * math.sqrt(spread))

    cuts = _pieces(logs)
    strengths = [strength(*cuts[i : i + 3]) for i in range(len(cuts) - 2)]
    while strengths and (weakest := min(strengths)) <= 1:
        index = strengths.index(weakest)
        del strengths[index], cuts[index + 1]
        for near in range(max(index - 1, 0), min(index + 1, len(strengths))):
            strengths[near] = strength(*cuts[near : near + 3])
    return {cuts[i + 1]: math.exp(change(*cuts[i : i + 3])) for i in range(len(strengths))}


def ranges_of(
    found: Mapping[int, float], levels: Sequence[float], errors: Sequence[float]
) -> dict[int, tuple[int, int]]:
    """Returns the first and the last index at which each step's new level may start."""
    logs = [math.log(level) for level in levels]
    cuts, ranges, least_variance = [0, *sorted(found), len(logs)], {}, _scatter(logs) ** 2
    for start, cut, end in zip(cuts, cuts[1:], cuts[2:], strict=False):
        misfits = {
            at: _squared_deviations(logs[start:at]) + _squared_deviations(logs[at:end])
            for at in range(start + 1, end)
        }
        best = min(misfits.values())
        variance = max(best / max(1, end - start - 2), least_variance)
        bound = best + _NEARLY_AS_LIKELY * variance
        likely = [cut, *(at for at, misfit in misfits.items() if misfit <= bound)]
        first, last = min(likely), max(likely)
        # A result whose own interval reaches the other level may belong to either.
        before, after = median(logs[start:cut]), median(logs[cut:end])
        while first - 1 > start and abs(logs[first - 1] - after) <= math.log1p(errors[first - 1]):
            first -= 1
        while last + 1 < end and abs(logs[last] - before) <= math.log1p(errors[last]):
            last += 1
        ranges[cut] = first, last
    return ranges
