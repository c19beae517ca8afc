"""Intervals for a share of successes."""

import math

from torchbench_native.stats.intervals import Interval

_Z = 1.959963984540054  # the normal distribution's 97.5th percentile


def wilson(share: float, count: float) -> Interval:
    """The 95% Wilson score interval, which is not empty at a share of 0 or 1."""
    spread = _Z * math.sqrt(share * (1 - share) / count + (_Z / count) ** 2 / 4)
    centre, scale = share + _Z**2 / count / 2, 1 + _Z**2 / count
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)
