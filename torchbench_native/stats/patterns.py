"""Shapes in the samples that a median hides."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from torchbench_native.stats.intervals import Floats, stretch_medians

_SMALLEST_DRIFT = 1.05
_STRETCHES = 12
_SMALLEST_MODE_SHARE = 0.15
_SMALLEST_MODE_RATIO = 1.15


def _logs(samples: Sequence[float]) -> Floats:
    return np.log(np.maximum(np.asarray(samples, dtype=np.float64), 1e-9))


def steady(earlier: Sequence[float], later: Sequence[float]) -> bool:
    """Whether two consecutive blocks have the same median, to 5% or to their own noise."""
    first, second = _logs(earlier), _logs(later)
    spread = 1.4826 * float(np.median(np.abs(second - np.median(second))))
    noise = 2 * spread * math.sqrt(1 / len(first) + 1 / len(second))
    return abs(float(np.median(second) - np.median(first))) <= min(max(0.05, noise), 0.15)


def _shift(levels: Floats) -> float:
    """The last third's level less the first third's, or 0 where the two overlap."""
    third = len(levels) // 3
    early, late = levels[:third], levels[-third:]
    apart = late.min() > early.max() or late.max() < early.min()
    return float(np.median(late) - np.median(early)) if apart else 0.0


def drift(runs: Sequence[Sequence[float]]) -> float | None:
    """Late time over early time, if it moved across the processes or inside most of them."""
    logs = [_logs(run) for run in runs if len(run)]
    shifts = []
    if len(logs) >= 9:  # with fewer, the thirds would part by chance too often
        shifts.append(_shift(np.array([np.median(run) for run in logs])))
    if inside := [_shift(stretch_medians(run, _STRETCHES)) for run in logs if len(run) >= 12]:
        shifts.append(min(np.percentile(inside, [25, 75]), key=abs))
    largest = max(shifts, key=abs, default=0.0)
    return math.exp(largest) if abs(largest) >= math.log(_SMALLEST_DRIFT) else None


def two_modes(samples: Sequence[float]) -> tuple[float, float, float] | None:
    """The fast mode, the slow mode and the slow one's share, if a valley parts them."""
    n = len(samples)
    if n < 40:
        return None
    logs = np.sort(_logs(samples))
    # Otsu's split, among those that leave a fair share on each side.
    left = np.arange(math.ceil(n * _SMALLEST_MODE_SHARE), int(n * (1 - _SMALLEST_MODE_SHARE)) + 1)
    sums = np.cumsum(np.clip(logs, logs[n // 20], logs[-n // 20]))
    gaps = (sums[-1] - sums[left - 1]) / (n - left) - sums[left - 1] / left
    split = int(left[np.argmax(gaps**2 * left * (n - left))])
    fast, slow = float(np.median(logs[:split])), float(np.median(logs[split:]))
    if slow - fast < math.log(_SMALLEST_MODE_RATIO):
        return None

    def near(level: float) -> int:
        return int(np.sum(np.abs(logs - level) <= (slow - fast) / 5))

    if 4 * (near((fast + slow) / 2) + 1) > min(near(fast), near(slow)):
        return None
    return math.exp(fast), math.exp(slow), 1 - split / n


def steady_growth(points: Sequence[tuple[int, int]]) -> float | None:
    """Bytes gained per load, from (loads so far, bytes held), if nearly every step gained some."""
    if len(points) < 5:
        return None
    loads, held = np.array(points, dtype=np.float64).T
    rates = np.diff(held) / np.diff(loads)
    typical = float(np.median(rates))
    return typical if typical > 0 and np.mean(rates > typical / 2) >= 0.75 else None
