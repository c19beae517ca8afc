"""Makes Comparisons, paired or not, and applies the gate to them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torchbench_native.options import StoppingOptions
from torchbench_native.results.model import Benchmark, Comparison
from torchbench_native.results.notices import Notice
from torchbench_native.stats.ratios import UNPAIRED_ALLOWANCE, Ratio, unpaired_ratio
from torchbench_native.text import listed

Conditions = Mapping[str, Any]  # an environment, settings, or both
_ALWAYS_DIFFER = ("time", "load_average", "logs")
_MEASURE_BOTH = "To settle it, give `compare` the two models, so that it can interleave them."


def differing_conditions(first: Conditions, second: Conditions) -> dict[str, list[Any]]:
    shared = (key for key in first if key in second and key not in _ALWAYS_DIFFER)
    return {key: [first[key], second[key]] for key in shared if first[key] != second[key]}


def make_comparison(
    baseline: Benchmark, candidate: Benchmark, phase: str, ratio: Ratio, options: StoppingOptions
) -> Comparison:
    verdict = ratio.verdict(options.margin)
    comparison = Comparison(
        baseline.name, candidate.name, phase, ratio.value, ratio.interval, verdict, options.margin
    )
    apply_gate(comparison, options.fail_if_slower)
    return comparison


def apply_gate(comparison: Comparison, slowdown: float | None) -> None:
    low, high = comparison.interval or (0, math.inf)
    if slowdown is None:
        comparison.gate = None
    elif low > 1 + slowdown:
        comparison.gate = "failed"
    else:
        comparison.gate = "passed" if high < 1 + slowdown else "undecided"


def gate_notices(comparisons: Sequence[Comparison]) -> list[Notice]:
    if not (names := [each.candidate for each in comparisons if each.gate == "undecided"]):
        return []
    message = f"--fail-if-slower is not settled for {listed([*dict.fromkeys(names)])}."
    return [Notice("gate_undecided", message, "That does not fail the command.")]


def unpaired_notice() -> Notice:
    allowances = " to ".join(f"{share:.0%}" for share in sorted(UNPAIRED_ALLOWANCE.values()))
    message = (
        "These were measured apart, so the machine may have changed in between. The intervals "
        f"are widened by an assumed {allowances} for that, and more where there are several."
    )
    return Notice("unpaired", message, "Interleaved models need no such allowance.")


def compare_apart(
    pair: Sequence[Benchmark], environments: Sequence[Conditions], options: StoppingOptions
) -> Comparison:
    """By the first series of each."""
    series = [each.series[0] for each in pair]
    first, second = (each.summary for each in series)
    assert first is not None and second is not None
    processes = [sum(bool(run.samples) for run in each.runs) for each in series]
    ratio = unpaired_ratio(first, second, processes, options.family)
    comparison = make_comparison(pair[0], pair[1], series[0].phase, ratio, options)
    comparison.paired = False
    conditions = [
        {**shared, **(each.case.environment if each.case else {}), **each.settings}
        for shared, each in zip(environments, pair, strict=True)
    ]
    comparison.differing_conditions = differing_conditions(*conditions)
    if comparison.verdict == "inconclusive" or comparison.gate == "undecided":
        comparison.advice = _MEASURE_BOTH
    return comparison
