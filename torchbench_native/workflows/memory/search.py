"""The largest batch or length within a limit: first by prediction, then by real runs."""

from bisect import bisect_left
from collections.abc import Callable

from torchbench_native.results.footprint import Footprint

_MOST_GUESSES = 10  # after which it halves what is left
_MOST_REAL_RUNS = 4
_IF_IT_RAN_OUT = 1.25  # how far the prediction is then taken to have fallen short


def _on_the_line(known: list[tuple[int, Footprint]], limit: float, sizes: range) -> int:
    """The last of those sizes that fits if memory grows as between the last two, or the first."""
    (a, first), (b, second) = known[-2:]

    def is_over(size: int) -> bool:
        return first.towards(second, (size - a) / (b - a)).peak_bytes > limit

    return sizes[max(0, bisect_left(sizes, True, key=is_over) - 1)]


def largest_within(limit: float, at: Callable[[int], Footprint], start: int, most: int) -> int:
    """0 if none fits. Both it and the size after it have been tried."""
    fits, too_large, size = 0, most + 1, min(start, most)
    known: list[tuple[int, Footprint]] = []
    while True:
        known.append((size, footprint := at(size)))
        fits, too_large = (size, too_large) if footprint.peak_bytes <= limit else (fits, size)
        if not (left := range(fits + 1, too_large)):
            return fits
        if len(known) == 1:
            size = min(2 * size, most) if fits else size // 2
        elif len(known) < _MOST_GUESSES:
            size = _on_the_line(known, limit, left)
        else:
            size = left[len(left) // 2]


def verified(
    limit: float,
    predicted: Callable[[int], Footprint],
    run: Callable[[int], int | None],
    size: int,
    most: int,
) -> int | None:
    """The largest that a real run showed to fit, starting at `size`. None if that is left open.

    `run` gives the peak, or None if memory ran out. Each run corrects the prediction.
    """
    fits, too_large = 0, most + 1
    for _ in range(_MOST_REAL_RUNS):
        peak = run(size)
        fits, too_large = (size, too_large) if peak and peak <= limit else (fits, size)
        if too_large == fits + 1:
            return fits
        expected = predicted(size).peak_bytes
        corrected = limit * expected / peak if peak else expected / _IF_IT_RAN_OUT
        size = min(max(largest_within(corrected, predicted, size, most), fits + 1), too_large - 1)
    return fits or None
