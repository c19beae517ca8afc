"""Times corrected for the machine's speed, by dividing them by the reference workload's.

Each round of the model's calls is paired with the reference's times just before and after it. The
corrected time is a trimmed mean of those pairs' log ratios.

The confidence interval is Welch's over the processes, widened by an allowance and by a share of the
correction. If dividing did not make the processes agree better, the whole correction is used.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, variance
from typing import NamedTuple

from torchbench_native.stats.intervals import ALPHA, FEWEST_PROCESS_MEDIANS
from torchbench_native.stats.order import TRIM, median, trimmed
from torchbench_native.stats.ratios import Ratio
from torchbench_native.stats.student import critical_value

# Both values are assumed. The first is how much of the machine's drift the reference misses. The
# second is the share of the correction that may be wrong, for a model that the reference tracks.
ALLOWANCE, _DOUBT_IF_FOLLOWED = 0.02, 0.5
_MUCH_WORSE, _NEGLIGIBLE_VARIANCE = 4, 0.01**2
_STRETCHES = 8  # these stand in for processes, where there are too few


class Pair(NamedTuple):
    """The logarithms of the model's time and of the reference's, at about the same moment."""

    model: float
    reference: float


def _level(samples: Sequence[float]) -> float:
    return math.log(max(median(samples), 1e-3))


def paired(samples: Sequence[float], times: Sequence[float], after: Sequence[int]) -> list[Pair]:
    """Pairs one process's samples with the reference's times, which came `after` so many."""
    at: dict[int, list[float]] = defaultdict(list)
    for count, ns in zip(after, times, strict=True):
        at[count].append(ns)
    return [
        Pair(_level(samples[start:end]), fmean(_level(at[e]) for e in (start, end) if e in at))
        for start, end in pairwise([0, *at])
        if samples[start:end]
    ]


def _typical(pairs: Sequence[Pair]) -> Pair:
    reference = fmean(trimmed([each.reference for each in pairs], TRIM))
    log_ratio = fmean(trimmed([each.model - each.reference for each in pairs], TRIM))
    return Pair(reference + log_ratio, reference)


def _stretches(pairs: Sequence[Pair], count: int) -> list[Sequence[Pair]]:
    n = len(pairs)
    count = min(count, n)
    return [pairs[n * i // count : n * (i + 1) // count] for i in range(count)]


@dataclass(frozen=True)
class Corrected:
    """One measurement, as the logarithms of the typical times in each process or stretch."""

    model: Sequence[float]
    reference: Sequence[float]
    across_processes: bool

    @classmethod
    def of(cls, processes: Sequence[Sequence[Pair]]) -> "Corrected":
        groups = [each for each in processes if each]
        if not (across_processes := len(groups) >= FEWEST_PROCESS_MEDIANS):
            groups = _stretches([pair for each in groups for pair in each], _STRETCHES)
        typical = [*map(_typical, groups)]
        return cls([e.model for e in typical], [e.reference for e in typical], across_processes)

    @property
    def logs(self) -> list[float]:
        return [own - its for own, its in zip(self.model, self.reference, strict=True)]

    @property
    def variance_of_mean(self) -> float:
        return variance(self.logs) / len(self.model)


def _spreads(sides: Sequence[Corrected]) -> tuple[float, float]:
    """The variance between processes, as measured and as corrected."""
    return fmean(variance(e.model) for e in sides), fmean(variance(e.logs) for e in sides)


def adds_noise(sides: Sequence[Corrected]) -> bool:
    """Whether correcting adds much variance, because the model does not follow the reference."""
    measured, corrected = _spreads(sides)
    return corrected > _MUCH_WORSE * measured + _NEGLIGIBLE_VARIANCE


def corrected_ratio(baseline: Corrected, candidate: Corrected, comparisons: int = 1) -> Ratio:
    """Returns the corrected ratio, with Welch's confidence interval.

    The interval also covers the uncorrected ratio, unless correcting reduced the variance.
    """
    sides, alpha = (baseline, candidate), ALPHA / comparisons
    total = sum(each.variance_of_mean for each in sides)
    shares = sum(each.variance_of_mean**2 / (len(each.model) - 1) for each in sides)
    sampling = critical_value(alpha, int(total**2 / shares)) * math.sqrt(total) if shares else 0
    measured, corrected = _spreads(sides)
    doubt = _DOUBT_IF_FOLLOWED if corrected < measured else 1
    correction = fmean(candidate.reference) - fmean(baseline.reference)
    assumed = math.hypot(math.log1p(ALLOWANCE), doubt * correction)
    widening = critical_value(alpha) / critical_value(ALPHA)
    log = fmean(candidate.logs) - fmean(baseline.logs)
    return Ratio(log, math.hypot(sampling, widening * assumed))
