"""Finds which of many paired series changed, such as the layers of two interleaved profiles.

Each gets Yuen's test on the trimmed mean of its log ratios, which ignores the machine's stalls.
Benjamini and Hochberg's procedure keeps the expected share of false findings at 5%.
"""

import math
from collections.abc import Mapping, Sequence

from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.paired import Turn, typical_ratio
from torchbench_native.stats.student import critical_value

Pairs = Sequence[tuple[float, float]]
FEWEST_PAIRS = 4


def _evidence(pairs: Pairs, margin: float) -> tuple[float, int]:
    """Returns Student's t for a change beyond the margin, and its degrees of freedom."""
    rounds = [(Turn(max(a, 1), a, 1), Turn(max(b, 1), b, 1)) for a, b in pairs]
    found = typical_ratio([rounds])
    beyond = abs(found.log) - math.log1p(margin)
    return beyond / max(math.sqrt(found.among_rounds), 1e-9), found.rounds - 1


def changed(series: Mapping[str, Pairs], margin: float) -> set[str]:
    """Returns the names of the series whose ratio differs from 1 by more than the margin."""
    tested = [(*_evidence(pairs, margin), name) for name, pairs in series.items()]
    tested.sort(reverse=True)
    for rank in range(sum(t > 0 for t, _, _ in tested), 0, -1):
        t, freedom, _ = tested[rank - 1]
        if t > critical_value(ALPHA * rank / len(tested), freedom):
            return {name for _, _, name in tested[:rank]}
    return set()
