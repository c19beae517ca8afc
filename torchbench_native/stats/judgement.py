"""One verdict from two ratios: that of the typical calls, and that of the total times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from torchbench_native.stats.intervals import mean_radius
from torchbench_native.stats.order import median
from torchbench_native.stats.ratios import Ratio, Verdict
from torchbench_native.stats.ties import tied

# A share of the usual chance of an error, for a test that is to add next to nothing to it.
BEYOND_DOUBT = 0.01
_NOTABLE_GAP = math.log(1.1)


@dataclass(frozen=True)
class Judgement:
    """One stall of the machine moves the total, so its interval is the one beyond doubt."""

    typical: Ratio
    total: Ratio
    margin: float

    @property
    def lie_far_apart(self) -> bool:
        return abs(self.total.log - self.typical.log) >= _NOTABLE_GAP

    @property
    def total_leads(self) -> bool:
        """It is shown to be another matter than the typical call."""
        matters = self.lie_far_apart or self.total.verdict(self.margin) in ("faster", "slower")
        return matters and not tied(self.total.interval, self.typical.interval)

    @property
    def headline(self) -> Ratio:
        return self.total if self.total_leads else self.typical

    @property
    def other(self) -> Ratio | None:
        """The ratio that is not the headline, where the reader must know it too."""
        if self.total_leads:
            return self.typical
        return self.total if self.lie_far_apart else None

    @property
    def verdict(self) -> Verdict:
        """There is none while a total that may be noise points the other way."""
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
    """For two separate measurements, from the samples of each one's processes."""
    logs, radii = [], []
    for runs in sides:
        tails = [fmean(run) / max(median(run), 1e-3) for run in runs if run]
        logs.append(math.log(max(fmean(tails), 1e-3)))
        radii.append(mean_radius(tails, alpha * BEYOND_DOUBT) / max(fmean(tails), 1e-3))
    return Ratio(typical.log + logs[1] - logs[0], math.hypot(typical.radius, *radii))
