"""Order statistics."""

from bisect import bisect_left
from collections.abc import Sequence

WORTH_NUMPY = 20_000


def ordered(values: Sequence[float]) -> list[float]:
    """NumPy sorts faster, but importing it would double the time of a small `parse`."""
    if len(values) < WORTH_NUMPY:
        return sorted(map(float, values))
    import numpy

    result: list[float] = numpy.sort(numpy.asarray(values, dtype=numpy.float64)).tolist()
    return result


def percentile(ascending: Sequence[float], rank: float) -> float:
    """Linear between the two nearest values."""
    position = (len(ascending) - 1) * rank / 100
    below = int(position)
    beyond = position - below
    if beyond == 0:
        return ascending[below]
    low, high = ascending[below], ascending[below + 1]
    return low if low == high else low * (1 - beyond) + high * beyond


def median(values: Sequence[float]) -> float:
    return percentile(ordered(values), 50)


def stretch_medians(samples: Sequence[float], count: int) -> list[float]:
    """Neighbouring samples share their noise, so a stretch of them counts as one observation."""
    n = len(samples)
    count = min(count, n)
    return [median(samples[n * i // count : n * (i + 1) // count]) for i in range(count)]


def median_deviation(ascending: Sequence[float], centre: float) -> float:
    """The median distance from the centre, found without going through all the values."""

    def nearest(rank: int) -> float:
        """The rank + 1 nearest values are neighbours, so this looks for where they start."""
        starts = range(len(ascending) - rank)

        def arms(start: int) -> tuple[float, float]:
            return centre - ascending[start], ascending[start + rank] - centre

        even = bisect_left(starts, True, key=lambda start: arms(start)[0] <= arms(start)[1])
        return min(max(arms(start)) for start in (even - 1, even) if start in starts)

    return (nearest((len(ascending) - 1) // 2) + nearest(len(ascending) // 2)) / 2
