"""The ratio of two models' times, from rounds in which both ran.

The ratio is a trimmed mean of the rounds' log ratios, which ignores the machine's stalls. Its
confidence interval has two parts, added in quadrature. The first is Tukey and McLaughlin's standard
error over the rounds, which is well estimated because there are many. The second covers differences
between instances: it is the variance among replicates that the rounds do not explain, with
Student's t for the number of replicates.

One stall moves a total time, so the total's interval uses a hundredth of the usual significance
level. If the total is 10% from the typical ratio, but may be noise, the verdict stays open.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from torchbench_native.stats.order import TRIM, trimmed
from torchbench_native.stats.ratios import Ratio
from torchbench_native.stats.student import critical_value

FEWEST_REPLICATES = 3


@dataclass(frozen=True)
class Turn:
    """What one model's calls took in one round, in nanoseconds."""

    typical: float
    total: float
    calls: int


Rounds = Sequence[tuple[Turn, Turn]]  # one replicate's (baseline, candidate) turns


@dataclass(frozen=True)
class Estimate:
    """A log ratio, with its variance estimated both from the rounds and from the replicates."""

    log: float
    among_rounds: float
    among_replicates: float
    rounds: int  # excluding trimmed rounds
    replicates: int

    def radius_of_rounds(self, alpha: float) -> float:
        """The half-width, if all instances and processes were alike."""
        if self.rounds < 2:
            return math.inf
        return critical_value(alpha, self.rounds - 1) * math.sqrt(self.among_rounds)

    def grown(self, times: float) -> "Estimate":
        """The estimate that `times` as much data would give, if nothing else changed."""
        variances = self.among_rounds / times, self.among_replicates / times
        return Estimate(
            self.log, *variances, int(self.rounds * times), int(self.replicates * times)
        )

    def ratio(self, alpha: float) -> Ratio:
        """Returns the ratio with its interval.

        Only the variance that the rounds cannot explain gets the wide t value of the few
        replicates.
        """
        if self.replicates < FEWEST_REPLICATES:
            return Ratio(self.log, math.inf)
        unexplained = math.sqrt(max(0.0, self.among_replicates - self.among_rounds))
        of_replicates = critical_value(alpha, self.replicates - 1) * unexplained
        return Ratio(self.log, math.hypot(self.radius_of_rounds(alpha), of_replicates))


def _estimate(log: float, errors: Sequence[Sequence[float]], counted: int) -> Estimate:
    """Builds an estimate. `errors` holds each round's influence, by replicate, and sums to 0."""
    rounds, replicates = sum(map(len, errors)), len(errors)
    among_rounds = sum(each**2 for each in chain(*errors)) / rounds / max(rounds - 1, 1)
    # A long replicate pulls the estimate towards itself, which hides some of its error. Dividing by
    # (1 - share) corrects for that.
    shares = ((sum(each) / rounds, len(each) / rounds) for each in errors)
    among_replicates = sum(error**2 / (1 - share) for error, share in shares if share < 1)
    return Estimate(log, among_rounds, among_replicates, counted, replicates)


def typical_ratio(replicates: Sequence[Rounds]) -> Estimate:
    """The trimmed mean of the rounds' log ratios, with Tukey and McLaughlin's standard error."""
    logs = [[math.log(b.typical / a.typical) for a, b in rounds] for rounds in replicates]
    if logs[1:]:  # the first replicate may be long, and is cut so that it does not dominate
        logs[0] = logs[0][-2 * max(map(len, logs[1:])) :]
    kept = trimmed([*chain(*logs)], TRIM)
    clipped = [[min(max(each, kept[0]), kept[-1]) for each in own] for own in logs]
    centre, share = fmean(chain(*clipped)), len(kept) / sum(map(len, logs))
    errors = [[(each - centre) / share for each in own] for own in clipped]
    return _estimate(fmean(kept), errors, len(kept))


def total_ratio(replicates: Sequence[Rounds]) -> Estimate:
    """The ratio of the mean times of all calls, with the delta method's standard error."""
    sides = [*zip(*chain(*replicates), strict=True)]
    totals = [max(fmean(turn.total for turn in side), 1e-3) for side in sides]
    calls = [fmean(turn.calls for turn in side) for side in sides]

    def pull(turn: Turn, side: int) -> float:
        return turn.total / totals[side] - turn.calls / calls[side]

    errors = [[pull(b, 1) - pull(a, 0) for a, b in rounds] for rounds in replicates]
    return _estimate(math.log(totals[1] / calls[1] * calls[0] / totals[0]), errors, len(sides[0]))
