"""The largest batch or length within a limit: first by prediction, then by real runs."""

from bisect import bisect_left
from collections.abc import Callable

from torchbench_native.results.details.footprint import Footprint

_MOST_GUESSES = 10  # after this many, the search bisects the remaining range
_MOST_REAL_RUNS = 5
_IF_IT_RAN_OUT = 0.7  # after running out of memory, try this fraction of the size
# Fractions of the limit. Heap fragmentation makes a process's peak vary between runs, so a real run
# must leave headroom. The search aims below that, and stops once it is close enough.
_MOST, AIM, _NEAR_ENOUGH = 0.92, 0.9, 0.86


def _on_the_line(known: list[tuple[int, Footprint]], limit: float, sizes: range) -> int:
    """Returns the largest of `sizes` that fits by linear extrapolation, or else the first."""
    (a, first), (b, second) = known[-2:]

    def is_over(size: int) -> bool:
        return first.towards(second, (size - a) / (b - a)).process_bytes > limit

    return sizes[max(0, bisect_left(sizes, True, key=is_over) - 1)]


def largest_within(limit: float, at: Callable[[int], Footprint], start: int, most: int) -> int:
    """Returns the largest size that fits, or 0. Both that size and the next have been tried."""
    fits, too_large, size = 0, most + 1, min(start, most)
    known: list[tuple[int, Footprint]] = []
    while True:
        known.append((size, footprint := at(size)))
        fits, too_large = (size, too_large) if footprint.process_bytes <= limit else (fits, size)
        if not (left := range(fits + 1, too_large)):
            return fits
        if len(known) == 1:
            size = min(2 * size, most) if fits else size // 2
        elif len(known) < _MOST_GUESSES:
            size = _on_the_line(known, limit, left)
        else:
            size = left[len(left) // 2]


def confirmed(
    limit: float,
    estimated: Callable[[int], Footprint],
    run: Callable[[int], int | None],
    size: int,
    most: int,
) -> int | None:
    """Returns a size near the limit that a real run confirmed, or None if no run fitted.

    `run` gives the process's peak, or None if memory ran out. Each run corrects `estimated`.
    """
    fits, too_large = 0, most + 1
    for _ in range(_MOST_REAL_RUNS):
        peak = run(size)
        fits, too_large = (size, too_large) if peak and peak <= _MOST * limit else (fits, size)
        if too_large == fits + 1 or (peak and fits == size and peak >= _NEAR_ENOUGH * limit):
            return fits
        if peak is None:
            size = int(_IF_IT_RAN_OUT * size)
        else:
            size = largest_within(AIM * limit, estimated, size, most)
        if size <= fits and estimated(fits + 1).process_bytes > _MOST * limit and fits:
            return fits
        size = min(max(size, fits + 1), too_large - 1)
    return fits or None
