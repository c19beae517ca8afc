"""Makes Comparisons, paired or not, and applies the gate to them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from torchbench_native.options import StoppingOptions
from torchbench_native.results import reference
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.model import Benchmark
from torchbench_native.results.notices import Notice
from torchbench_native.stats.corrected import corrected_ratio
from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.judgement import Judgement, total_apart
from torchbench_native.stats.ratios import UNPAIRED_ALLOWANCE, Ratio, unpaired_ratio
from torchbench_native.text import listed
from torchbench_native.workflows.common import output_faults
from torchbench_native.workflows.compare import step_changes

Conditions = Mapping[str, Any]  # an environment, settings, or both
_ALWAYS_DIFFER = ("time", "load_average", "logs")
_MEASURE_BOTH = "To decide {}, give `compare` the two models, so that it can interleave them."


def differing_conditions(first: Conditions, second: Conditions) -> dict[str, list[Any]]:
    shared = (key for key in first if key in second and key not in _ALWAYS_DIFFER)
    return {key: [first[key], second[key]] for key in shared if first[key] != second[key]}


def make_comparison(
    pair: Sequence[Benchmark], phase: str, judged: Judgement, options: StoppingOptions
) -> Comparison:
    """Builds a Comparison. The caller adds details of inputs and outputs, then applies the gate."""
    names, ratio = (pair[0].name, pair[1].name), judged.headline
    made = Comparison(*names, phase, ratio.value, ratio.interval, judged.verdict, options.margin)
    made.output_fault = output_faults.from_notices(*pair)
    made.statistic = "total" if judged.total_leads else "typical"
    if other := judged.other:
        made.other_ratio, made.other_interval = other.value, other.interval
    return made


def apply_gate(comparison: Comparison, slowdown: float | None) -> None:
    comparison.gate = None if slowdown is None else comparison.gate_at(slowdown)


def is_open(comparison: Comparison) -> bool:
    """Whether more samples could decide the gate, or the verdict if there is no gate."""
    if comparison.gate:
        return comparison.gate == "undecided" and not comparison.objection
    return comparison.verdict == "inconclusive"


def gate_notices(comparisons: Sequence[Comparison]) -> list[Notice]:
    if not (names := [each.candidate for each in comparisons if each.gate == "undecided"]):
        return []
    message = f"--fail-if-slower is undecided for {listed([*dict.fromkeys(names)])}."
    return [Notice("gate_undecided", message, "An undecided gate does not pass.")]


def overtime_notices(seconds: float, options: StoppingOptions) -> list[Notice]:
    limit = options.max_time
    if not limit or options.iterations or options.processes or seconds < 1.25 * limit + 1:
        return []
    message = f"Measuring took {seconds:.0f} s, because --max-time {limit:g} is too short to give "
    message += "a usable confidence interval."
    return [Notice("took_longer", message, "To limit the work strictly, use --iter.")]


def _unpaired_notice(by_reference: bool) -> Notice:
    message = "These were measured separately, so the machine may have changed in between. "
    if by_reference:
        message += "Each time is divided by that of a reference workload which ran beside it, "
        message += "and the intervals include an assumed allowance for the remaining error."
    else:
        allowances = " to ".join(f"{share:.0%}" for share in sorted(UNPAIRED_ALLOWANCE.values()))
        message += f"The confidence intervals are widened by an assumed {allowances}, "
        message += "and by more for multiple comparisons."
    return Notice("unpaired", message, "Interleaved models need no such allowance.")


def _measured_ratio(pair: Sequence[Benchmark], family: int) -> Ratio:
    series = [each.series[0] for each in pair]
    first, second = (each.summary for each in series)
    assert first is not None and second is not None
    processes = [sum(bool(run.samples) for run in each.runs) for each in series]
    return unpaired_ratio(first, second, processes, family)


def _apart(
    pair: Sequence[Benchmark], environments: Sequence[Conditions], options: StoppingOptions
) -> tuple[Comparison, list[Notice]]:
    """Compares the first series of two unpaired benchmarks.

    The notices say how changes in the machine's speed were accounted for.
    """
    conditions = [
        {**shared, **(each.case.environment if each.case else each.environment), **each.settings}
        for shared, each in zip(environments, pair, strict=True)
    ]
    sides = reference.corrected(pair, [each.get("cpu") for each in conditions])
    notices = [_unpaired_notice(by_reference=not isinstance(sides, str))]
    if starved := [each.name for each in pair if each.metrics.get("threads_starved")]:
        ratio = Ratio(_measured_ratio(pair, options.family).log, math.inf)
        message = f"Other work starved the threads of {listed(starved)}, so the time says little "
        advice = "Measure again on free cores, or with --threads 1."
        notices = [Notice("busy_machine", message + "about the model.", advice)]
    elif isinstance(sides, str):
        ratio = _measured_ratio(pair, options.family)
        if any(each.times_steady_calls for each in pair):
            message = f"The reference workload cannot correct for the machine's speed: {sides}."
            notices.append(Notice("no_reference", message, "Only a large change can be detected."))
    else:
        ratio = corrected_ratio(sides[0], sides[1], options.family)
    items = [step_changes.items_in_a_step(each) for each in pair]
    per_sample = all(each.descriptor.has_lines for each in pair) and 0 != items[0] != items[1] != 0
    total = ratio  # for loads and logs, where a slow first sample is to be expected
    if all(each.times_steady_calls for each in pair):
        runs = [[run.samples for run in each.series[0].runs] for each in pair]
        total = total_apart(ratio, runs, ALPHA / options.family)
    if per_sample:
        shift = math.log(items[0] / items[1])
        ratio, total = (Ratio(each.log + shift, each.radius) for each in (ratio, total))
    judged = Judgement(ratio, total, options.margin)
    comparison = make_comparison(pair, pair[0].series[0].phase, judged, options)
    comparison.per_sample = per_sample
    comparison.paired, comparison.by_reference = False, not isinstance(sides, str)
    if not isinstance(sides, str):
        comparison.reference_ratio = math.exp(fmean(sides[1].reference) - fmean(sides[0].reference))
    comparison.differing_conditions = differing_conditions(*conditions)
    apply_gate(comparison, options.fail_if_slower)
    if is_open(comparison):
        comparison.advice = _MEASURE_BOTH.format("the gate" if comparison.gate else "it")
    return comparison, notices


def compare_apart(
    pair: Sequence[Benchmark], environments: Sequence[Conditions], options: StoppingOptions
) -> tuple[list[Comparison], list[Notice]]:
    """Compares unpaired benchmarks, giving one verdict, or one per judged part of the workload."""
    judged = pair[0].descriptor.verdicts
    sides = [[each.phase(part) for each in pair] for _, part in judged]
    if not judged or not all(series and series.samples for both in sides for series in both):
        comparison, notices = _apart(pair, environments, options)
        return [comparison], notices
    options, comparisons = dataclasses.replace(options, family=len(sides) * options.family), []
    for (phase, _), both in zip(judged, sides, strict=True):
        cut_down = [replace(each, series=[own]) for each, own in zip(pair, both, strict=True)]
        comparison, notices = _apart(cut_down, environments, options)
        comparisons.append(replace(comparison, phase=phase))
    return comparisons, notices
