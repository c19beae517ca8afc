"""Where a benchmark's level changed, in a sequence of separate results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from torchbench_native.stats.order import median

_SMALLEST_STEP = 1.05  # a machine moves nearly this much by itself
_FEWEST_FOR_SCATTER = 5
_STANDARD_ERRORS = 3


def _split(logs: Sequence[float]) -> int:
    """Where two constant levels fit best, by least squares."""
    n, whole, left = len(logs), sum(logs), 0.0
    scores = []
    for count, value in enumerate(logs[:-1], start=1):
        left += value
        scores.append((left / count - (whole - left) / (n - count)) ** 2 * count * (n - count))
    return 1 + scores.index(max(scores))


def steps(levels: Sequence[float], errors: Sequence[float]) -> dict[int, float]:
    """The index at which each new level starts, and its ratio to the level before.

    `errors` are the half-widths of the levels' own 95% intervals, as shares.
    """
    logs = [math.log(level) for level in levels]
    noise = median(errors) / 2
    if len(logs) >= _FEWEST_FOR_SCATTER:  # differences of neighbours, which a step hardly moves
        scatter = 1.4826 * median([abs(b - a) for a, b in pairwise(logs)]) / math.sqrt(2)
        noise = max(noise, scatter)

    def gap(start: int, cut: int, end: int) -> float:
        """0 unless it stands out."""
        change = median(logs[cut:end]) - median(logs[start:cut])
        error = noise * math.sqrt(1 / (cut - start) + 1 / (end - cut))
        return change * (abs(change) > max(math.log(_SMALLEST_STEP), _STANDARD_ERRORS * error))

    # Everything is cut up first, since a level that comes back hides from the first cut.
    cuts, pending = [0, len(logs)], [(0, len(logs))]
    while pending:
        start, end = pending.pop()
        if end - start > 1 and max(logs[start:end]) - min(logs[start:end]) > math.log(
            _SMALLEST_STEP
        ):
            cuts.append(cut := start + _split(logs[start:end]))
            pending += [(start, cut), (cut, end)]
    cuts.sort()

    def strength(index: int) -> float:
        start, cut, end = cuts[index - 1 : index + 2]
        change = abs(median(logs[cut:end]) - median(logs[start:cut]))
        return change / math.sqrt(1 / (cut - start) + 1 / (end - cut))

    while weak := [i for i in range(1, len(cuts) - 1) if not gap(*cuts[i - 1 : i + 2])]:
        del cuts[min(weak, key=strength)]
    return {cuts[i]: math.exp(gap(*cuts[i - 1 : i + 2])) for i in range(1, len(cuts) - 1)}
