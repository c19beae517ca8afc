"""Patterns in the samples that a median hides."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torchbench_native.stats.order import median, ordered, percentile, stretch_medians
from torchbench_native.stats.steps import best_split

_SMALLEST_DRIFT = 1.05
_LEAST_TREND = math.log(1.15)
FEWEST_FOR_DRIFT = 12  # samples, in one process
_STRETCHES = 12
FEWEST_FOR_A_TAIL = 100
_SMALLEST_MODE_SHARE = 0.15
_SMALLEST_MODE_RATIO = 1.15
_PAGE_FAULT_NS = 1000  # assumed; it is less on bare metal, and more in a virtual machine
_NOTABLE_FAULT_SHARE = 0.02


def _logs(samples: Sequence[float]) -> list[float]:
    return [math.log(max(sample, 1e-9)) for sample in samples]


def steady(earlier: Sequence[float], later: Sequence[float]) -> bool:
    """Whether two consecutive blocks have the same median, within 5% or their own noise."""
    first, second = _logs(earlier), _logs(later)
    level = median(second)
    spread = 1.4826 * median([abs(each - level) for each in second])
    noise = 2 * spread * math.sqrt(1 / len(first) + 1 / len(second))
    return abs(level - median(first)) <= min(max(0.05, noise), 0.15)


def still_moving(levels: Sequence[float]) -> bool:
    """Whether the last three levels rise or fall in a row, by more than noise usually does."""
    if len(levels) < 3:
        return False
    first, second, third = _logs(levels[-3:])
    return (second - first) * (third - second) > 0 and abs(third - first) > _LEAST_TREND


def _shift(levels: Sequence[float]) -> float:
    """The last third's log level minus the first third's, or 0 if the two overlap."""
    third = len(levels) // 3
    early, late = _logs(levels[:third]), _logs(levels[-third:])
    apart = min(late) > max(early) or max(late) < min(early)
    return median(late) - median(early) if apart else 0.0


def drift(runs: Sequence[Sequence[float]]) -> float | None:
    """The ratio of late to early times, if they drifted across or within most processes."""
    runs = [run for run in runs if len(run)]
    shifts = []
    if len(runs) >= 9:  # with fewer, the thirds would separate by chance too often
        shifts.append(_shift([median(run) for run in runs]))
    if inside := [
        _shift(stretch_medians(run, _STRETCHES)) for run in runs if len(run) >= FEWEST_FOR_DRIFT
    ]:
        low, high = (percentile(ordered(inside), rank) for rank in (25, 75))
        shifts.append(min(low, high, key=abs) if low * high > 0 else 0.0)
    largest = max(shifts, key=abs, default=0.0)
    return math.exp(largest) if abs(largest) >= math.log(_SMALLEST_DRIFT) else None


def two_modes(samples: Sequence[float]) -> tuple[float, float, float] | None:
    """The fast mode, the slow mode and the slow mode's share, if the samples are bimodal."""
    if len(samples) < 40:
        return None
    logs = _logs(ordered(samples)[:: max(1, len(samples) // 2000)])
    n = len(logs)
    clipped = [min(max(each, logs[n // 20]), logs[-n // 20]) for each in logs]
    split = best_split(clipped, fewest=math.ceil(n * _SMALLEST_MODE_SHARE))
    fast, slow = median(logs[:split]), median(logs[split:])
    if slow - fast < math.log(_SMALLEST_MODE_RATIO):
        return None

    def near(level: float) -> int:
        return sum(abs(each - level) <= (slow - fast) / 5 for each in logs)

    if 4 * (near((fast + slow) / 2) + 1) > min(near(fast), near(slow)):
        return None
    return math.exp(fast), math.exp(slow), 1 - split / n


def tail_weight(samples: Sequence[float]) -> float | None:
    """The ratio of mean to median, without the slowest 1%, which is mostly machine noise."""
    if len(samples) < FEWEST_FOR_A_TAIL:
        return None
    kept = ordered(samples)[: -(len(samples) // 100)]
    return sum(kept) / len(kept) / percentile(kept, 50)


def faults_differ(per_call: Sequence[float], call_ns: float) -> bool:
    """Whether these numbers of page faults per call differ by enough to show in the time."""
    return (max(per_call) - min(per_call)) * _PAGE_FAULT_NS > _NOTABLE_FAULT_SHARE * call_ns


def steady_growth(points: Sequence[tuple[int, int]]) -> float | None:
    """Bytes gained per load, from (loads so far, bytes held), if nearly every step gained some."""
    if len(points) < 5:
        return None
    rates = [(after[1] - before[1]) / (after[0] - before[0]) for before, after in pairwise(points)]
    typical = median(rates)
    gaining = sum(rate > typical / 2 for rate in rates)
    return typical if typical > 0 and gaining >= 0.75 * len(rates) else None
