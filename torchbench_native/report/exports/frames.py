"""Converts a result to tidy pandas tables, with fixed columns that are named as in the JSON."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from torchbench_native.errors import UsageError
from torchbench_native.report.views import sweeps
from torchbench_native.results.model import Result

Rows = Iterator[dict[str, Any]]
_NESTED = ("layers", "output_difference", "differing_conditions", "parts", "lines", "host_changes")
_BOUNDS = ("interval", "other_interval", "ratio_interval", "kernel_interval")


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """Splits each interval or pair of quartiles into two columns."""
    flat = {}
    for key, value in row.items():
        if key in _BOUNDS or "quartiles" in key:
            flat[f"{key}_low"], flat[f"{key}_high"] = value or (float("nan"), float("nan"))
        else:
            flat[key] = value
    return flat


def _samples(result: Result) -> Rows:
    for benchmark in result.benchmarks:
        for series in benchmark.series:
            named = {"benchmark": benchmark.name, "phase": series.phase}
            for run in series.runs:
                for index, value in enumerate(run.samples):
                    place = {"process": run.process, "sample": index, "batch": run.batch}
                    yield {**named, **place, "value": value, "unit": series.true_unit}


def _summaries(result: Result) -> Rows:
    for benchmark in result.benchmarks:
        for series in benchmark.series:
            if summary := series.summary:
                named = {"benchmark": benchmark.name, "phase": series.phase}
                yield _flat({**named, "unit": series.true_unit, **dataclasses.asdict(summary)})


def _layers(result: Result) -> Rows:
    for benchmark in result.benchmarks:
        for row in benchmark.layers:
            yield _flat({"benchmark": benchmark.name, "depth": row.depth, **asdict(row)})


def _comparisons(result: Result) -> Rows:
    for each in result.comparisons:
        yield _flat({key: value for key, value in asdict(each).items() if key not in _NESTED})


def _sweep(result: Result) -> Rows:
    for row in sweeps.rows_of(result):
        found = {**row.values, "model": row.model, "median_ns": row.median_ns}
        found = _flat(found | {"interval": row.interval})
        # A generation has a verdict for each phase. Those on a range's shapes are in "comparisons".
        for each in (e for e in row.comparisons if not (e.shape and row.comparisons[1:])):
            prefix = f"{each.phase}_" if row.comparisons[1:] else ""
            own = {"ratio": each.ratio, "ratio_interval": each.interval, "verdict": each.verdict}
            found |= {prefix + name: value for name, value in _flat(own).items()}
        yield found


_TABLES = {
    "samples": _samples,
    "summaries": _summaries,
    "layers": _layers,
    "comparisons": _comparisons,
    "sweep": _sweep,
}


def frame(result: Result, table: str) -> Any:
    if not isinstance(table, str) or table not in _TABLES:
        raise UsageError(f"There is no table {table!r}.", f"Use one of {', '.join(_TABLES)}.")
    try:
        import pandas
    except ImportError:
        raise UsageError("to_pandas needs pandas.", "Run `pip install pandas`.") from None
    if not (rows := list(_TABLES[table](result))):
        held = [repr(name) for name, rows_of in _TABLES.items() if next(rows_of(result), None)]
        advice = f"Ask for {' or '.join(held)}." if held else "It is empty."
        raise UsageError(f"This result holds no {table}.", advice)
    return pandas.DataFrame(rows)
