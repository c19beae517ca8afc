"""The one rule for a tie: two measurements are tied unless their intervals lie apart."""

from torchbench_native.stats.intervals import Interval


def tied(first: Interval | None, second: Interval | None) -> bool:
    """Without an interval, nothing can be told apart."""
    if first is None or second is None:
        return True
    return first[0] <= second[1] and second[0] <= first[1]
