"""`compare` on result files and logs, which were measured separately (unpaired)."""

import dataclasses
import os
from collections.abc import Sequence

from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.options import SourceOptions, StoppingOptions
from torchbench_native.results import files
from torchbench_native.results.logs import parsing
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import LOGGED
from torchbench_native.runtimes.recognition import model_file
from torchbench_native.sources.command import Command
from torchbench_native.spec import source_of
from torchbench_native.text import distinct, listed, storable
from torchbench_native.traces.decoding import is_chrome_trace
from torchbench_native.workflows.common import output_faults
from torchbench_native.workflows.compare import (
    generation_logs,
    layer_changes,
    step_changes,
    traces,
    verdicts,
)
from torchbench_native.workflows.reading import read

MOST_CANDIDATES = 26


def _timings(label: str, result: Result, phase: str | None) -> dict[str, Benchmark]:
    """Returns the benchmarks that have times, reduced to the series that are to be compared."""
    found = {}
    for benchmark in result.benchmarks:
        chosen = next(iter(benchmark.series), None)
        if is_part := phase and benchmark.workload not in (LOGGED.name, phase):
            chosen = benchmark.phase(phase or "")
        if chosen is not None and (series := chosen.in_nanoseconds()) is not None:
            workload = benchmark.descriptor
            has_parts = workload.verdicts or workload.has_lines or benchmark.trace
            parts = benchmark.series[1:] if has_parts and not is_part else []
            found[benchmark.name] = replace(benchmark, series=[series, *parts])
    if not found:
        kind = f"{phase} times" if phase else "times"
        raise UsageError(f"{label} holds no {kind}.", "Check the file, and --phase.")
    return found


def _pairs(
    labels: Sequence[str], sides: Sequence[dict[str, Benchmark]], by_name: bool
) -> list[list[Benchmark]]:
    """Matches benchmarks across the sides, and returns one row per match."""
    if not by_name and all(len(side) == 1 for side in sides):
        return [[next(iter(side.values())) for side in sides]]
    if shared := [name for name in sides[0] if all(name in side for side in sides)]:
        return [[side[name] for side in sides] for name in shared]
    if not by_name and all(len(side) == 1 or "NET latency" in side for side in sides):
        return [[side.get("NET latency") or next(iter(side.values())) for side in sides]]
    advice = "Compare results of the same benchmarks, or ones that hold one benchmark each."
    raise UsageError(f"{' and '.join(labels)} have no benchmark name in common.", advice)


def _has_ratio(row: Sequence[Benchmark]) -> bool:
    return all(each.series[0].summary and each.series[0].summary.p50 > 0 for each in row)


def _check_like_for_like(row: Sequence[Benchmark]) -> None:
    measured = {b.series[0].phase: b.name for b in row if b.workload != LOGGED.name}
    if len(measured) > 1:
        told = " and ".join(f"{name} holds {phase} times" for phase, name in measured.items())
        raise UsageError(f"{told}.", "Compare like with like, or choose a series with --phase.")
    for benchmark in row:
        if (summary := benchmark.series[0].summary) and summary.p50 <= 0:
            cause = f"The median of {benchmark.name} is {summary.p50:g}, so there is no ratio."
            raise UsageError(cause, "Measure it again in a finer unit.")


def _compare(
    labels: Sequence[str], results: Sequence[Result], options: StoppingOptions, phase: str | None
) -> Result:
    labels = distinct(labels)
    results = [*map(output_faults.with_output_notices, results)]
    results, about_tokens = generation_logs.by_token(results)
    sides = [_timings(label, result, phase) for label, result in zip(labels, results, strict=True)]
    are_suites = all(len(each.benchmarks) > 1 and each.benchmarks[0].case for each in results)
    rows = _pairs(labels, sides, by_name=are_suites)
    compared = {id(each) for row in rows for each in row}
    notices = [*about_tokens]
    if any(map(_has_ratio, rows)) and (zero := [r[0].name for r in rows if not _has_ratio(r)]):
        notices.append(Notice("not_compared", f"A median of 0 gives no ratio: {listed(zero)}."))
        rows = [*filter(_has_ratio, rows)]
    for label, side, result in zip(labels, sides, results, strict=True):
        notices += [Notice(n.code, f"{label}: {n.message}", n.advice) for n in result.notices]
        errors = [each.error for each in side.values() if each.error]
        notices += [Notice("partial_result", f"{label}: {error}") for error in errors]
        for each in result.benchmarks:
            if each.error and each.name not in side and each.name in sides[0]:
                notices.append(Notice("now_fails", f"{label}: {each.name}: {each.error}"))
        if left := [name for name, each in side.items() if id(each) not in compared]:
            notices.append(Notice("not_compared", f"Only {label} has {listed(left)}."))
    outcome = Result([])
    options = dataclasses.replace(options, family=len(rows) * (len(results) - 1))
    for row in rows:
        for label, benchmark in zip(labels, row, strict=True):
            benchmark.name = label if len(rows) == 1 else f"{label}: {benchmark.name}"
        _check_like_for_like(row)
        outcome.benchmarks += row
        for candidate, result in zip(row[1:], results[1:], strict=True):
            pair, environments = (row[0], candidate), (results[0].environment, result.environment)
            comparisons, about_method = verdicts.compare_apart(pair, environments, options)
            if row[0].trace and candidate.trace and not phase:
                traces.explain(comparisons[0], *pair)
                about_method = []  # its advice says how sure it is
            elif all(each.descriptor.has_lines for each in pair):
                step_changes.add_to(comparisons[0], *pair)
            outcome.comparisons += comparisons
            outcome.notices += [each for each in about_method if each not in outcome.notices]
    for benchmark in outcome.benchmarks:  # they are not part of a suite or a ranking here
        benchmark.case = benchmark.conversion = benchmark.replication = None
    outcome.notices += notices + verdicts.gate_notices(outcome.comparisons)
    return outcome


def _saved(candidate: object) -> Result | None:
    """The measurement that a candidate holds, or None if it is a model."""
    if isinstance(candidate, Result):
        return candidate
    if not isinstance(candidate, str | os.PathLike):
        return None
    if os.path.isdir(candidate) and not os.path.exists(os.path.join(candidate, "config.json")):
        from torchbench_native.traces.reading import files_in

        return read(candidate) if files_in(candidate) else None
    if not os.path.isfile(candidate):
        return None
    if Command.recognise(candidate, SourceOptions()):
        return None
    try:
        model_file(candidate)
    except UsageError as not_a_model:
        if files.looks_like_json(candidate) or is_chrome_trace(candidate):
            return read(candidate)
        try:
            return parsing.parse_logs([os.fspath(candidate)])
        except UsageError:
            if storable(candidate).lower().endswith((".log", ".txt", ".out")):
                raise
            raise not_a_model from None
    return None


def compare_if_saved(
    candidates: Sequence[object], options: StoppingOptions, phase: str | None, layers: bool = False
) -> Result | None:
    """Compares results and logs. None if the candidates are models, which must be measured."""
    if not 2 <= len(candidates) <= MOST_CANDIDATES:
        cause = (
            f"A comparison takes 2 to {MOST_CANDIDATES} models or results, not {len(candidates)}."
        )
        raise UsageError(cause, "The first is the baseline.")
    saved = [_saved(candidate) for candidate in candidates]
    results = [result for result in saved if result is not None]
    if not results:
        return None
    if len(results) < len(candidates):
        source_of(candidates[saved.index(None)])  # raises a clearer error for a mistyped path
        advice = "Measure the model with `run MODEL -o FILE.json`, and compare the two files."
        raise UsageError("A saved measurement cannot be compared with a model.", advice)
    labels = [
        storable(each) if isinstance(each, str | os.PathLike) else chr(ord("A") + index)
        for index, each in enumerate(candidates)
    ]
    result = _compare(labels, results, options, phase)
    if layers and not all(each.layers for each in result.comparisons):
        layer_changes.add_layer_changes(result)
    return result
