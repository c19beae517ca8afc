"""Makes Comparisons, including the unpaired ones of results that were measured apart."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.measure.plan import Plan
from torchbench_native.results.model import Benchmark, Comparison, Result
from torchbench_native.results.notices import Notice
from torchbench_native.stats.ratios import UNPAIRED_ALLOWANCE, Ratio, unpaired_ratio
from torchbench_native.text import distinct, listed

_ALWAYS_DIFFER = ("time", "load_average", "logs")
_MEASURE_BOTH = "To settle it, give `compare` the two models, so that it can interleave them."


def differing_conditions(
    first: Mapping[str, Any], second: Mapping[str, Any]
) -> dict[str, list[Any]]:
    shared = (key for key in first if key in second and key not in _ALWAYS_DIFFER)
    return {key: [first[key], second[key]] for key in shared if first[key] != second[key]}


def make_comparison(
    baseline: Benchmark, candidate: Benchmark, phase: str, ratio: Ratio, plan: Plan
) -> Comparison:
    verdict = ratio.verdict(plan.margin)
    comparison = Comparison(
        baseline.name, candidate.name, phase, ratio.value, ratio.interval, verdict, plan.margin
    )
    apply_gate(comparison, plan.gate)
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
    pair: Sequence[Benchmark], environments: Sequence[Mapping[str, Any]], plan: Plan, family: int
) -> Comparison:
    """By the first series of each. `family` is how many such comparisons there are in all."""
    series = [each.series[0] for each in pair]
    first, second = (each.summary for each in series)
    assert first is not None and second is not None
    processes = [sum(bool(run.samples) for run in each.runs) for each in series]
    ratio = unpaired_ratio(first, second, processes, family)
    comparison = make_comparison(pair[0], pair[1], series[0].phase, ratio, plan)
    comparison.paired = False
    comparison.differing_conditions = differing_conditions(
        *(
            {**shared, **(each.case.environment if each.case else {}), **each.settings}
            for shared, each in zip(environments, pair, strict=True)
        )
    )
    if comparison.verdict == "inconclusive" or comparison.gate == "undecided":
        comparison.advice = _MEASURE_BOTH
    return comparison


def _timings(label: str, result: Result, phase: str | None) -> dict[str, Benchmark]:
    """Each benchmark that has times, cut down to the one series that is to be compared."""
    found = {}
    for benchmark in result.benchmarks:
        from_log = bool(benchmark.series) and benchmark.series[0].observer is not None
        chosen = (
            benchmark.phase(phase) if phase and not from_log else next(iter(benchmark.series), None)
        )
        if chosen is not None and (series := chosen.in_nanoseconds()) is not None:
            found[benchmark.name] = copy.copy(benchmark)
            found[benchmark.name].series = [series]
    if not found:
        kind = f"{phase} times" if phase else "times"
        raise UsageError(f"{label} holds no {kind}.", "Check the file, and --phase.")
    return found


def _pairs(
    labels: Sequence[str], sides: Sequence[dict[str, Benchmark]], by_name: bool
) -> list[list[Benchmark]]:
    """A row for each thing measured, with that thing from every side."""
    if not by_name and all(len(side) == 1 for side in sides):
        return [[next(iter(side.values())) for side in sides]]
    if shared := [name for name in sides[0] if all(name in side for side in sides)]:
        return [[side[name] for side in sides] for name in shared]
    if not by_name and all(len(side) == 1 or "NET latency" in side for side in sides):
        return [[side.get("NET latency") or next(iter(side.values())) for side in sides]]
    raise UsageError(
        f"{' and '.join(labels)} have no benchmark's name in common.",
        "Compare results of the same benchmarks, or ones that hold one benchmark each.",
    )


def _check_like_for_like(row: Sequence[Benchmark]) -> None:
    measured = {b.series[0].phase: b.name for b in row if b.model.get("format") != "observer_log"}
    if len(measured) > 1:
        told = " and ".join(f"{name} holds {phase} times" for phase, name in measured.items())
        raise UsageError(f"{told}.", "Compare like with like, or choose a series with --phase.")
    for benchmark in row:
        if (summary := benchmark.series[0].summary) and summary.p50 <= 0:
            raise UsageError(
                f"The median of {benchmark.name} is {summary.p50:g}, so there is no ratio.",
                "Measure it again in a finer unit.",
            )


def compare_saved(
    labels: Sequence[str], results: Sequence[Result], plan: Plan, phase: str | None
) -> Result:
    labels = distinct(labels)
    sides = [_timings(label, result, phase) for label, result in zip(labels, results, strict=True)]
    rows = _pairs(
        labels, sides, by_name=all(r.benchmarks[1:] and r.benchmarks[0].case for r in results)
    )
    outcome = Result([], notices=[unpaired_notice()])
    for label, side, result in zip(labels, sides, results, strict=True):
        outcome.notices += [
            Notice(n.code, f"{label}: {n.message}", n.advice) for n in result.notices
        ]
        outcome.notices += [
            Notice("partial_result", f"{label}: {b.error}") for b in side.values() if b.error
        ]
        for each in (each for each in result.benchmarks if each.error and each.name not in side):
            if result is not results[0] and each.name in sides[0]:
                outcome.notices.append(Notice("now_fails", f"{label}: {each.name}: {each.error}"))
        if left := [
            name for name, each in side.items() if not any(each is b for row in rows for b in row)
        ]:
            message = f"Only {label} has {listed(left)}."
            outcome.notices.append(Notice("not_compared", message))
    for row in rows:
        for label, benchmark in zip(labels, row, strict=True):
            benchmark.name = label if len(rows) == 1 else f"{label}: {benchmark.name}"
        _check_like_for_like(row)
        outcome.benchmarks += row
        for index in range(1, len(row)):
            environments = results[0].environment, results[index].environment
            family = len(rows) * (len(row) - 1)
            outcome.comparisons.append(
                compare_apart([row[0], row[index]], environments, plan, family)
            )
    for benchmark in outcome.benchmarks:  # they are no longer one suite's, or one ranking's
        if benchmark.kind in ("form", "replicas"):
            benchmark.kind = "run"
        benchmark.case = benchmark.conversion = benchmark.replication = None
    outcome.notices += gate_notices(outcome.comparisons)
    return outcome
