"""Student's t distribution. SciPy has it, but takes 0.7 s to import."""

import functools
import math

_LIKE_NORMAL_FROM = 200


def _within(angle: float, freedom: int) -> float:
    """The chance of |T| < sqrt(freedom) * tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    odd = freedom % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total


@functools.cache
def critical_value(alpha: float, freedom: int = _LIKE_NORMAL_FROM) -> float:
    """The value that |T| exceeds with probability alpha."""
    freedom = min(freedom, _LIKE_NORMAL_FROM)
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, freedom) < 1 - alpha else (low, middle)
    return math.sqrt(freedom) * math.tan(high)
