"""Order statistics. They avoid NumPy, whose import would double the time of a small `parse`."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")

TRIM = 0.2  # the share cut from each end; on real models this beat the mean and the median


def ordered(values: Sequence[float]) -> list[float]:
    return sorted(map(float, values))


def percentile(ascending: Sequence[float], rank: float) -> float:
    """Returns a percentile, interpolating linearly between the two nearest values."""
    position = (len(ascending) - 1) * rank / 100
    below = int(position)
    beyond = position - below
    if beyond == 0:
        return ascending[below]
    low, high = ascending[below], ascending[below + 1]
    return low if low == high else low * (1 - beyond) + high * beyond


def percentile_by_run(
    ascending: Sequence[float], runs: Sequence[Sequence[float]], rank: float
) -> float:
    """Returns a percentile that gives each run equal weight. All the lists must be sorted."""

    def weight_up_to(value: float) -> float:
        return round(sum(bisect_right(run, value) / len(run) for run in runs), 9)

    wanted = round(len(runs) * rank / 100, 9)
    ends = (search(ascending, wanted, key=weight_up_to) for search in (bisect_left, bisect_right))
    return sum(ascending[min(end, len(ascending) - 1)] for end in ends) / 2


def median(values: Sequence[float]) -> float:
    return percentile(ordered(values), 50)


def trimmed(values: Sequence[float], share: float) -> list[float]:
    """Returns the sorted values, without that share at each end."""
    cut = int(len(values) * share)
    return ordered(values)[cut : len(values) - cut]


def stretches_of(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """Cuts a sequence into at most `count` consecutive stretches of nearly equal length."""
    n = len(items)
    count = min(count, n)
    return [items[n * i // count : n * (i + 1) // count] for i in range(count)]


def sorted_stretches(samples: Sequence[float], count: int) -> list[list[float]]:
    """Cuts the samples into consecutive stretches, and sorts each."""
    return [ordered(each) for each in stretches_of(samples, count)]


def stretch_medians(samples: Sequence[float], count: int) -> list[float]:
    """Returns each stretch's median, as one observation, since neighbouring samples correlate."""
    return [percentile(each, 50) for each in sorted_stretches(samples, count)]


def median_deviation(ascending: Sequence[float], centre: float) -> float:
    """The median distance from the centre, found without going through all the values."""

    def nearest(rank: int) -> float:
        """The distance to the value of this rank, by bisecting for the nearest values' window."""
        starts = range(len(ascending) - rank)

        def arms(start: int) -> tuple[float, float]:
            return centre - ascending[start], ascending[start + rank] - centre

        even = bisect_left(starts, True, key=lambda start: arms(start)[0] <= arms(start)[1])
        return min(max(arms(start)) for start in (even - 1, even) if start in starts)

    return (nearest((len(ascending) - 1) // 2) + nearest(len(ascending) // 2)) / 2
