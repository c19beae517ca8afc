"""Times corrected for the machine's speed, by dividing them by the reference workload's.

The confidence interval is Welch's over the processes, widened by an allowance and by half of the
correction. If dividing did not make the processes agree better, the whole correction is used.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.order import median
from torchbench_native.stats.ratios import Ratio
from torchbench_native.stats.student import critical_value

# Both values are assumed. The first is how much of the machine's drift the reference misses. The
# second is the share of the correction that may be wrong, for a model that the reference tracks.
# For example, ResNet-18's time moves about 1.3 times as far as the reference's.
ALLOWANCE, _DOUBT_IF_FOLLOWED = 0.02, 0.5
_MUCH_WORSE, _NEGLIGIBLE_VARIANCE = 4, 0.01**2


def _level(samples: Sequence[float]) -> float:
    return math.log(max(median(samples), 1e-3))


@dataclass(frozen=True)
class Corrected:
    """One measurement, as the logarithm of each process's typical time."""

    model: Sequence[float]
    reference: Sequence[float]

    @classmethod
    def of(cls, processes: Sequence[tuple[Sequence[float], Sequence[float]]]) -> "Corrected":
        """Builds one from each process's samples of the model and of the reference."""
        return cls([_level(own) for own, _ in processes], [_level(its) for _, its in processes])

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
