"""A result as sheets for CSV and Excel, with numbers as numbers and units in the headers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.report.views.layer_rows import shapes
from torchbench_native.report.views.metric_rows import every_metric, listed_metrics
from torchbench_native.report.views.overviews import overview_of
from torchbench_native.report.views.overviews.overview import NUMBERS
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.layers.rows import Layer
from torchbench_native.results.metrics import RECORDS
from torchbench_native.results.model import Benchmark, Result, Series
from torchbench_native.text import nanoseconds_in

Cell = str | int | float | bool | None


@dataclass
class Sheet:
    """A table whose rows may come one at a time."""

    header: list[str]
    rows: Iterable[list[Cell]]


def _ms(ns: float | None) -> float | None:
    return None if ns is None else ns / 1e6


def _without_empty_columns(header: list[str], rows: list[list[Cell]]) -> Sheet:
    kept = [i for i in range(len(header)) if not rows or any(row[i] is not None for row in rows)]
    return Sheet([header[i] for i in kept], [[row[i] for i in kept] for row in rows])


class _Units:
    """Converts values to milliseconds. If a log has other units, each row names its unit."""

    def __init__(self, result: Result) -> None:
        every = (series for each in result.benchmarks for series in each.series)
        self.mixed = any(nanoseconds_in(series.true_unit) is None for series in every)

    def titled(self, *names: str) -> list[str]:
        return ["unit", *names] if self.mixed else [f"{name} (ms)" for name in names]

    def cells(self, series: Series, *values: float | None) -> list[Cell]:
        scale = nanoseconds_in(series.true_unit)
        converted = [v if v is None or scale is None else v * scale / 1e6 for v in values]
        unit = series.unit if scale is None else "ms"
        return [unit, *converted] if self.mixed else [*converted]


def _remarks(benchmark: Benchmark, series: Series | None) -> list[Cell]:
    found, counted = benchmark.counts, list[Cell]([None] * 3)
    if found is not None:
        counted = [found.parameters, found.macs, ", ".join(found.uncounted) or None]
    info = series.observer.get("info_string") if series and series.observer else None
    metrics = benchmark.metrics if series is benchmark.headline else {}
    peak = metrics.get("peak_bytes") if "memory_parts" in metrics else None
    largest = metrics.get("largest_batch"), metrics.get("largest_length")
    return [*counted, peak, *largest, info and str(info), benchmark.error]


def _verdict_cells(found: Comparison) -> list[Cell]:
    return [found.baseline, found.ratio, *(found.interval or (None, None)), found.verdict]


def summary(result: Result) -> Sheet:
    units = _Units(result)
    statistics = ("mean", "stdev", "p0", "p10", "p90", "p99", "p100", "MAD")
    header = ["benchmark", "phase", "samples"]
    header += units.titled("median", "95% low", "95% high", *statistics)
    header += ["interval covers", "baseline", "time ratio", "ratio low", "ratio high", "verdict"]
    verdicts = defaultdict(list)
    for each in result.comparisons:
        verdicts[each.candidate, each.phase].append(each)
    rows: list[list[Cell]] = []
    listed = {b.name: {e.title: e.value for e in listed_metrics(b)} for b in result.benchmarks}
    titles = [*dict.fromkeys(title for own in listed.values() for title in own)]

    def add(cells: list[Cell], benchmark: Benchmark, series: Series | None) -> None:
        own = listed[benchmark.name] if series is benchmark.headline else {}
        cells = [*cells, *[None] * (len(header) - len(cells)), *_remarks(benchmark, series)]
        rows.append([*cells, *map(own.get, titles)])

    for benchmark in result.benchmarks:
        for row in view_of(benchmark).summary_rows():
            found, series = row.summary, row.series
            cells: list[Cell] = [benchmark.name, row.phase, found.n if found else 0]
            if found or series.reported:
                bounds = (found and found.interval) or (None, None)
                figures = [row.figure("p50"), *bounds, *map(row.figure, statistics)]
                cells += units.cells(series, *figures)
                cells.append(found.interval_scope if found else None)
            judged = verdicts[benchmark.name, row.phase] if found else []
            whole = next((each for each in reversed(judged) if each.shape is None), None)
            add([*cells, *(_verdict_cells(whole) if whole else [])], benchmark, series)
            for each in (each for each in judged if each.shape):
                label: list[Cell] = [benchmark.name, f"{row.phase}, on {each.shape}"]
                add([*label, *[None] * (len(cells) - 2), *_verdict_cells(each)], benchmark, series)
        if not benchmark.series:
            add([benchmark.name, "count" if benchmark.counts else None], benchmark, None)
    remarks = ["parameters", "MACs", "uncounted", "peak memory (bytes)"]
    remarks += ["largest batch", "largest length", "info", "error"]
    return _without_empty_columns(header + remarks + titles, rows)


def overview(result: Result) -> Sheet:
    """Returns the overview as a sheet, which is empty if the result has no overview."""
    if (found := overview_of(result)) is None:
        return Sheet([], [])
    units = {key: NUMBERS[key][1] if key in NUMBERS else "" for key in found.rows[0]}
    header = [f"{key} ({unit.replace('ns', 'ms')})" if unit else key for key, unit in units.items()]
    rows = [
        [row[key] and _ms(row[key]) if unit == "ns" else row[key] for key, unit in units.items()]
        for row in found.rows
    ]
    return _without_empty_columns(header, rows)


def sample_count(result: Result) -> int:
    runs = (run for each in result.benchmarks for series in each.series for run in series.runs)
    return sum(len(run.warmup) + len(run.samples) for run in runs)


def samples(result: Result) -> Sheet:
    units = _Units(result)

    def rows() -> Iterator[list[Cell]]:
        for benchmark in result.benchmarks:
            for series in benchmark.series:
                for run in series.runs:
                    for index, value in enumerate([*run.warmup, *run.samples]):
                        warming = index < len(run.warmup)
                        place = [run.process, index, warming, None if warming else run.batch]
                        yield [benchmark.name, series.phase, *place, *units.cells(series, value)]

    header = ["benchmark", "phase", "process", "index", "warm-up", "mean of calls"]
    return Sheet(header + units.titled("value"), rows())


_LAYER_COLUMNS: dict[str, str | Callable[[Layer], Cell]] = {
    "layer": "label",
    "type": "type",
    "depth": "depth",
    "calls": "calls",
    "self (ms)": lambda row: _ms(row.self_ns),
    "total (ms)": lambda row: _ms(row.total_ns),
    "total p25 (ms)": lambda row: _ms(row.total_quartiles_ns and row.total_quartiles_ns[0]),
    "total p75 (ms)": lambda row: _ms(row.total_quartiles_ns and row.total_quartiles_ns[1]),
    "device self (ms)": lambda row: _ms(row.device_self_ns),
    "device total (ms)": lambda row: _ms(row.device_total_ns),
    "backward self (ms)": lambda row: _ms(row.backward_self_ns),
    "backward total (ms)": lambda row: _ms(row.backward_total_ns),
    "share (of 1)": "share",
    "output": shapes,
    "parameters": "parameters",
    "MACs": "macs",
    "FLOPs": "flops",
    "activations": "activations",
    "has uncounted operators": lambda row: row.uncounted or None,
    "rate (GFLOP/s)": "gflops_per_second",
    "allocated (bytes)": "allocated_bytes",
    "peak (bytes)": "peak_bytes",
    "bound by": "bound",
    "share of limit (of 1)": "share_of_limit",
}


def layers(result: Result, field: str = "layers") -> Sheet:
    columns = _LAYER_COLUMNS.values()
    rows = [
        [each.name, *(getattr(row, c) if isinstance(c, str) else c(row) for c in columns)]
        for each in result.benchmarks
        for row in getattr(each, field)
    ]
    return _without_empty_columns(["benchmark", *_LAYER_COLUMNS], rows)


def changes(result: Result) -> Sheet:
    header = ["baseline", "candidate", "layer", "type"]
    header += ["self before (ms)", "self after (ms)", "change (ms)", "beyond the noise"]
    rows: list[list[Cell]] = []
    for each in result.comparisons:
        for row in (*each.parts, *each.lines, *each.layers):
            times = map(_ms, (row.baseline_ns, row.candidate_ns, row.difference_ns))
            rows.append([each.baseline, each.candidate, row.label, row.types, *times, row.clear])
    return Sheet(header, rows)


def findings(result: Result) -> Sheet:
    rows: list[list[Cell]] = [
        [benchmark.name, e.code, e.share, e.file, e.line, e.source, e.message, e.advice]
        for benchmark in result.benchmarks
        for e in benchmark.findings or ()
    ]
    header = ["benchmark", "finding", "share (of 1)", "file", "line", "source", "message", "advice"]
    return Sheet(header, rows)


def lines(result: Result) -> Sheet:
    fields = RECORDS["lines"]
    rows: list[list[Cell]] = [
        [benchmark.name, *map(cast(Mapping[str, Cell], line).get, fields)]
        for benchmark in result.benchmarks
        for line in benchmark.metrics.get("lines", [])
    ]
    titles = (f"{e.label} ({e.unit.name})" if e.unit.name else e.label for e in fields.values())
    return _without_empty_columns(["benchmark", *titles], rows)


def counts(result: Result) -> Sheet:
    columns = {
        "parameters": "parameters",
        "trainable": "trainable_parameters",
        "parameters (bytes)": "parameter_bytes",
        "buffers": "buffers",
        "buffers (bytes)": "buffer_bytes",
        "MACs": "macs",
        "FLOPs": "flops",
        "activations": "activations",
    }
    rows = []
    for each in result.benchmarks:
        if found := each.counts:
            operators = [", ".join(ops) or None for ops in (found.uncounted, found.data_dependent)]
            rows.append([each.name, *(getattr(found, f) for f in columns.values()), *operators])
    return _without_empty_columns(["benchmark", *columns, "uncounted", "depends on data"], rows)


def flattened(facts: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Cell]]:
    for key, value in facts.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key} ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from flattened(dict(enumerate(value[:20], start=1)), f"{prefix}{key} ")
        elif isinstance(value, list | tuple):
            shown = (f"{each:.4g}" if isinstance(each, float) else str(each) for each in value[:20])
            yield f"{prefix}{key}", ", ".join([*shown, "..."] if len(value) > 20 else shown)
        elif value is not None and value != "":
            yield f"{prefix}{key}", value


def facts_of(benchmark: Benchmark) -> dict[str, object]:
    """The conditions of a benchmark, without its metrics."""
    own = dict(benchmark.origin.environment) if benchmark.origin else {}
    if case := benchmark.case:
        own |= {**case.environment, "host": case.host, "rank": case.rank, "on cores": case.cores}
    return {**own, **benchmark.model, **benchmark.settings}


def conditions(result: Result) -> Sheet:
    rows: list[list[Cell]] = [["all", *fact] for fact in flattened(result.environment)]
    for benchmark in result.benchmarks:
        rows += [[benchmark.name, *fact] for fact in flattened(facts_of(benchmark))]
        for each in every_metric(benchmark):
            is_number = isinstance(each.value, int | float)
            cells = [each.title, each.value] if is_number else [each.label, each.text]
            rows.append([benchmark.name, *cells])
    return Sheet(["applies to", "condition", "value"], rows)


def notices(result: Result) -> Sheet:
    rows: list[list[Cell]] = [[each.code, each.message, each.advice] for each in result.notices]
    return Sheet(["notice", "message", "advice"], rows)
