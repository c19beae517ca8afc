"""The rule for ties: two measurements are tied if their confidence intervals overlap."""

from torchbench_native.stats.intervals import Interval


def tied(first: Interval | None, second: Interval | None) -> bool:
    """Whether two intervals overlap. A missing interval counts as a tie."""
    if first is None or second is None:
        return True
    return first[0] <= second[1] and second[0] <= first[1]
