"""One verdict from two ratios: that of the typical calls, and that of the total times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from torchbench_native.stats.intervals import mean_radius, tied
from torchbench_native.stats.order import median
from torchbench_native.stats.ratios import Ratio, Verdict

# Multiplies the significance level, for a test that must add almost nothing to the false-positive
# rate.
BEYOND_DOUBT = 0.01
_NOTABLE_GAP = math.log(1.1)


@dataclass(frozen=True)
class Judgement:
    """Combines the ratio of typical calls and the ratio of total times into one verdict.

    One stall of the machine moves the total, so its interval uses the BEYOND_DOUBT level.
    """

    typical: Ratio
    total: Ratio
    margin: float

    @property
    def lie_far_apart(self) -> bool:
        return abs(self.total.log - self.typical.log) >= _NOTABLE_GAP

    @property
    def total_leads(self) -> bool:
        """Whether the total ratio differs significantly, and notably, from the typical ratio."""
        matters = self.lie_far_apart or self.total.verdict(self.margin) in ("faster", "slower")
        return matters and not tied(self.total.interval, self.typical.interval)

    @property
    def headline(self) -> Ratio:
        return self.total if self.total_leads else self.typical

    @property
    def other(self) -> Ratio | None:
        """The ratio that is not the headline, if the reader needs to see it too."""
        if self.total_leads:
            return self.typical
        return self.total if self.lie_far_apart else None

    @property
    def verdict(self) -> Verdict:
        """The verdict.

        It is inconclusive if a distant total, though maybe noise, contradicts it.
        """
        verdict = self.headline.verdict(self.margin)
        contradicts = Ratio(self.total.log, 0).verdict(self.margin) != verdict
        return "inconclusive" if self.lie_far_apart and contradicts else verdict

    def is_settled(self, gate: float | None) -> bool:
        if self.verdict == "inconclusive" or gate is None:
            return self.verdict != "inconclusive"
        fails = self.headline.exceeds(gate)
        if fails is False and self.other is not None:
            return self.total_leads or self.other.value < 1 + gate
        return fails is not None


def total_apart(typical: Ratio, sides: Sequence[Sequence[Sequence[float]]], alpha: float) -> Ratio:
    """Returns the total-time ratio of two separate measurements, from their processes' samples."""
    logs, radii = [], []
    for runs in sides:
        tails = [fmean(run) / max(median(run), 1e-3) for run in runs if run]
        logs.append(math.log(max(fmean(tails), 1e-3)))
        radii.append(mean_radius(tails, alpha * BEYOND_DOUBT) / max(fmean(tails), 1e-3))
    return Ratio(typical.log + logs[1] - logs[0], math.hypot(typical.radius, *radii))
