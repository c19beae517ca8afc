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
from statistics import covariance, fmean, variance
from typing import NamedTuple

from torchbench_native.stats.intervals import ALPHA, FEWEST_PROCESS_MEDIANS
from torchbench_native.stats.order import TRIM, median, stretches_of, trimmed
from torchbench_native.stats.ratios import UNPAIRED_ALLOWANCE, Ratio
from torchbench_native.stats.student import critical_value

_ALLOWANCE = 0.02  # assumed: how much of the machine's drift the reference misses
# The share of a correction that may be wrong. With less, MiniLM raised false alarms: the fit
# underestimates its sensitivity.
_DOUBT_IF_FOLLOWED = 0.45
# The reference misses delays between threads. They are assumed to reach this share of its own
# slowdown.
_UNSEEN_BETWEEN_THREADS = 0.25
# The reference must vary by this much within the runs for the fitted sensitivity to count half.
_INFORMATIVE_SPREAD = 0.05
_PAIRS_IN_A_STRETCH = 14  # single pairs are so noisy that they would flatten the fit
_MUCH_WORSE, _NEGLIGIBLE_VARIANCE = 50, 0.01**2
_STRETCHES = 8  # these stand in for processes, where there are too few


class Pair(NamedTuple):
    """The logarithms of the model's time and of the reference's, at about the same moment."""

    model: float
    reference: float


def _level(samples: Sequence[float]) -> float:
    return math.log(max(median(samples), 1e-3))


def paired(samples: Sequence[float], times: Sequence[float], after: Sequence[int]) -> list[Pair]:
    """Pairs one process's samples with the reference's times.

    `after` gives, for each of those times, the number of samples that came before it.
    """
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


@dataclass(frozen=True)
class Corrected:
    """One measurement, as the logarithms of the typical times in each process or stretch."""

    model: Sequence[float]
    reference: Sequence[float]
    stretches: Sequence[Pair]  # short ones, which show how the model follows the reference
    is_parallel: bool
    allowance: float  # for the variation between runs that these times cannot show

    @classmethod
    def of(cls, processes: Sequence[Sequence[Pair]], is_parallel: bool) -> "Corrected":
        groups = [each for each in processes if each]
        short = [
            _typical(stretch)
            for each in groups
            for stretch in stretches_of(each, max(1, len(each) // _PAIRS_IN_A_STRETCH))
        ]
        allowance = _ALLOWANCE
        if len(groups) < FEWEST_PROCESS_MEDIANS:
            allowance = UNPAIRED_ALLOWANCE["samples"]  # the variation between processes is unknown
            groups = stretches_of([pair for each in groups for pair in each], _STRETCHES)
        typical = [*map(_typical, groups)]
        return cls(
            [e.model for e in typical],
            [e.reference for e in typical],
            short,
            is_parallel,
            allowance,
        )

    def logs(self, sensitivity: float = 1) -> list[float]:
        """The corrected times, for a model that slows `sensitivity` times as much."""
        return [
            own - sensitivity * its for own, its in zip(self.model, self.reference, strict=True)
        ]


def _spreads(sides: Sequence[Corrected]) -> tuple[float, float]:
    """The variance between processes, as measured and as corrected."""
    return fmean(variance(e.model) for e in sides), fmean(variance(e.logs()) for e in sides)


def adds_noise(sides: Sequence[Corrected]) -> bool:
    """Whether correcting adds much variance, because the model does not follow the reference."""
    measured, corrected = _spreads(sides)
    return corrected > _MUCH_WORSE * measured + _NEGLIGIBLE_VARIANCE


def _sensitivity(sides: Sequence[Corrected]) -> float:
    """How many times as much as the reference the model slows.

    It is the slope of the model's times over the reference's, within each run, shrunk towards 1.
    With several threads the reference is too noisy for that fit.
    """
    if any(each.is_parallel or len(each.stretches) < 2 for each in sides):
        return 1
    columns = [[*zip(*each.stretches, strict=True)] for each in sides]
    together = fmean(covariance(model, reference) for model, reference in columns)
    spread = fmean(variance(reference) for _, reference in columns)
    prior = _INFORMATIVE_SPREAD**2
    return (together + prior) / (spread + prior)


def _assumed_error(sides: Sequence[Corrected]) -> float:
    """The error that no number of processes would reveal."""
    measured, corrected = _spreads(sides)
    doubt = _DOUBT_IF_FOLLOWED if corrected < measured else 1
    first, second = (fmean(each.reference) for each in sides)
    slowdown = max(first, second) - min(e.reference for side in sides for e in side.stretches)
    unseen = _UNSEEN_BETWEEN_THREADS * slowdown if any(each.is_parallel for each in sides) else 0
    allowance = max(each.allowance for each in sides)
    return math.hypot(math.log1p(allowance), doubt * (second - first), unseen)


def corrected_ratio(baseline: Corrected, candidate: Corrected, comparisons: int = 1) -> Ratio:
    """Returns the corrected ratio, with Welch's confidence interval.

    The interval also covers the uncorrected ratio, unless correcting reduced the variance.
    """
    sides, alpha = (baseline, candidate), ALPHA / comparisons
    sensitivity = _sensitivity(sides)
    logs = [each.logs(sensitivity) for each in sides]
    parts = [variance(each) / len(each) for each in logs]
    shares = sum(part**2 / (len(each) - 1) for part, each in zip(parts, logs, strict=True))
    total = sum(parts)
    sampling = critical_value(alpha, int(total**2 / shares)) * math.sqrt(total) if shares else 0
    assumed = _assumed_error(sides) * critical_value(alpha) / critical_value(ALPHA)
    return Ratio(fmean(logs[1]) - fmean(logs[0]), math.hypot(sampling, assumed))
