"""The lines that each kind of measurement shows in a terminal."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence

from torchbench_native.report.columns import paragraph, table, table_rows
from torchbench_native.results.answer import span, sparkline, uncertainty, verdict_details
from torchbench_native.results.combined import History
from torchbench_native.results.layer_views import change_table
from torchbench_native.results.model import COLD_PHASES, Benchmark, Comparison, Result, Series
from torchbench_native.results.overviews.table import NOTE, NUMBERS, Overview
from torchbench_native.results.text import counted, duration, figure, size, time_writer
from torchbench_native.stats.summary import Summary

Writer = Callable[[float], str]
Rows = list[list[str]]

_FEWEST_FOR_A_HISTOGRAM, _WIDE_SPREAD = 40, 1.15
COLD_LABELS = {
    "interpreter": "interpreter start",
    "import": "import torch",
    "format_import": "the format's imports",
    "steady": "steady calls",
    "harness": "this tool's set-up",
}


def identity(benchmark: Benchmark) -> list[str]:
    model, settings = benchmark.model, benchmark.settings
    parts = [model.get("format"), "size_bytes" in model and size(model["size_bytes"])]
    if model.get("format") != "python":
        parts.append(settings.get("loader") or settings.get("runtime"))
    parts += [settings.get("device_name"), settings.get("dtype")]
    parts += [settings.get("mode") == "train" and "train", settings.get("compile") and "compiled"]
    return list(dict.fromkeys(str(part) for part in parts if part))


def _mean(series: Series | None) -> float:
    return statistics.fmean(series.samples) if series and series.samples else 0.0


def _why(benchmark: Benchmark, typical: float, write: Writer) -> Rows:
    metrics, rows = benchmark.metrics, []
    if (share := metrics.get("reading_share")) is not None:
        rest = f"{share:.0%} of a load; the rest takes {write(typical * (1 - share))}"
        rows.append(["reading", write(typical * share), rest])
    if metrics.get("ratio_to_limit"):
        times = figure(metrics["ratio_to_limit"], 2)
        rows.append(
            [
                "limit",
                write(metrics["read_limit_ns"]),
                f"merely reading the file; a load is {times}x that",
            ]
        )
    return rows


def _memory(benchmark: Benchmark) -> list[str]:
    metrics, lines = benchmark.metrics, []
    words = (
        ("bytes_read", "read"),
        ("peak_bytes", "at the peak"),
        ("retained_bytes", "retained"),
        ("retained_device_bytes", "on the device"),
    )
    parts = [f"{size(metrics[key])} {word}" for key, word in words if metrics.get(key) is not None]
    if parts:
        lines += paragraph(", ".join(parts), "  memory: ", "    ")
    if faults := next(iter(metrics.get("page_faults", ())), None):
        later = f", {statistics.median(faults[1:]):,.0f} in a later one" if faults[1:] else ""
        lines.append(f"  page faults: {faults[0]:,} in the first load{later}")
    if made_of := benchmark.model.get("composition"):
        largest = [f"{part} {size(count)}" for part, count in made_of.items() if count][:3]
        lines += paragraph(", ".join(largest), "  archive: ", "    ")
    return lines


def load(benchmark: Benchmark) -> list[str]:
    loads = benchmark.series[0]
    first = statistics.median(run.samples[0] for run in loads.runs if run.samples)
    later = loads.after_first()
    summary = later.summary
    typical = summary.p50 if summary else first
    write = time_writer(typical)
    rows = [["first load", write(first)]]
    if summary:
        rows.append(
            ["later loads", write(typical), f"median; {uncertainty(later, summary, write)}"]
        )
        rows.append(
            ["", "", f"{counted(summary.n, 'load')}, from {span(summary.p0, summary.p100, write)}"]
        )
    if (destroy := benchmark.phase("destroy")) and destroy.summary:
        rows.append(["destroy", write(destroy.summary.p50), "median; not part of a load"])
    return table(rows + _why(benchmark, typical, write), right=[1]) + _memory(benchmark)


def cold_start(benchmark: Benchmark) -> list[str]:
    """Means, since those add up."""

    def write(ns: float) -> str:
        return f"{ns / 1e6:,.1f} ms"

    answer = "first answer" if benchmark.phase("first_forward") else "model loaded"

    def row(label: str, series: Series) -> list[str]:
        spread = span(min(series.samples), max(series.samples), write) if series.runs[1:] else ""
        return [label, write(_mean(series)), spread]

    rows = [["", "mean", f"of {counted(len(benchmark.series[0].runs), 'cold start')}"]]
    last_before_answer = "first_forward" if benchmark.phase("first_forward") else "load"
    for phase in COLD_PHASES:
        if series := benchmark.phase(phase):
            rows.append(row(COLD_LABELS.get(phase, phase.replace("_", " ")), series))
        if phase == last_before_answer:
            rows.append(row(f"= {answer}", benchmark.series[0]))
    total = sum(_mean(benchmark.phase(phase)) for phase in COLD_PHASES)
    rows.append(
        ["= all phases", write(total), f"{write(_mean(benchmark.phase('wall')))} seen from outside"]
    )
    lines = table(rows, right=[1])
    if (steady := benchmark.phase("forward")) and steady.summary:
        lines.append(f"  a steady call takes {duration(steady.summary.p50)} (median)")
    if peak := benchmark.metrics.get("peak_bytes"):
        lines.append(f"  memory: {size(peak)} at the peak, on top of import torch")
    if limit := benchmark.metrics.get("read_limit_ns"):
        times = figure(benchmark.metrics["ratio_to_limit"], 2)
        lines.append(
            f"  merely reading the file cold takes {duration(limit)}; the load is {times}x that"
        )
    return lines


def _costs(benchmark: Benchmark, write: Writer) -> Rows:
    metrics, rows = benchmark.metrics, []
    for side, meaning in (("host", "until the call returned"), ("device", "between its events")):
        if (series := benchmark.phase(f"forward_{side}")) and series.summary:
            rows.append([side, write(series.summary.p50), meaning])
    if "calls_per_second" in metrics:
        rate, batch = metrics["calls_per_second"], benchmark.settings.get("batch_size") or 1
        items = f"{figure(rate * batch)} items/s, if {batch} is the batch" if batch > 1 else ""
        rows.append(["throughput", f"{figure(rate)} /s", items])
        switches = metrics["voluntary_switches_per_call"] + metrics["involuntary_switches_per_call"]
        use = f"{metrics['cores_busy']:.1f} cores; {figure(switches, 2)} context switches a call"
        rows.append(["CPU time", write(metrics["cpu_ns_per_call"]), use])
    for event in ("instructions", "cycles"):
        if count := metrics.get(f"{event}_per_call"):
            rows.append([event, f"{count:,.0f}", "a call"])
    if "peak_device_bytes" in metrics:
        rows.append(
            [
                "device memory",
                size(metrics["peak_device_bytes"]),
                "at the peak, besides weights and inputs",
            ]
        )
    return rows


def _shape(series: Series, summary: Summary, write: Writer) -> list[str]:
    """A histogram, where the samples are spread widely enough for one to tell something."""
    if summary.n < _FEWEST_FOR_A_HISTOGRAM or summary.p90 < _WIDE_SPREAD * summary.p10:
        return []
    bars = sparkline(series.samples, summary.p0, summary.p99)
    return [f"  spread: {write(summary.p0)} {bars} {write(summary.p99)} (p99)"]


def _shapes(benchmark: Benchmark, write: Writer) -> list[str]:
    rows = [
        [
            each["inputs"],
            *(write(each[key]) if each[key] is not None else "-" for key in ("first_ns", "p50_ns")),
        ]
        for each in benchmark.metrics.get("shapes", ())
    ]
    return table([["shape", "first call", "median"], *rows], right=[1, 2]) if rows else []


def forward(benchmark: Benchmark) -> list[str]:
    series = benchmark.series[0]
    summary, first_run = series.summary, series.runs[0]
    assert summary is not None
    write = time_writer(summary.p50)
    rows = [["median", write(summary.p50), uncertainty(series, summary, write)]]
    rows += [[f"p{p}", write(getattr(summary, f"p{p}"))] for p in (90, 99) if summary.supports(p)]
    batched = f" of {first_run.batch:,} calls" if first_run.batch > 1 else ""
    extent = (
        f"{counted(summary.n, 'sample')}{batched}, from {span(summary.p0, summary.p100, write)}"
    )
    rows.append(["mean", write(summary.mean), extent])
    lines = table(rows + _costs(benchmark, write), right=[1]) + _shape(series, summary, write)
    if warmup := first_run.warmup:
        shown = ", ".join(map(duration, warmup[:3])) + (", ..." if warmup[3:] else "")
        lines.append(f"  warm-up: {shown} ({counted(len(warmup), 'sample')})")
    if "shapes" not in benchmark.metrics and benchmark.settings.get("inputs", "none") != "none":
        lines += paragraph(benchmark.settings["inputs"], "  inputs: ", "    ")
    return lines + _shapes(benchmark, write)


def _verdict(comparison: Comparison, labels: dict[str, str], several_baselines: bool) -> list[str]:
    text = comparison.sentence(labels[comparison.candidate])
    text += f" against {labels[comparison.baseline]}" * several_baselines
    lines = paragraph(text + ", unpaired" * (not comparison.paired))
    details = verdict_details(comparison)
    lines += [line for detail in details for line in paragraph(detail, "  ", "    ")]
    return lines + (table(change_table(comparison.layers), [1, 2, 3]) if comparison.layers else [])


def comparison(result: Result) -> list[str]:
    """The verdicts' intervals are the ones that count, so the medians go without."""
    summaries = [each.series[0].summary for each in result.benchmarks]
    lettered = len(summaries) <= 26
    labels = {
        each.name: chr(ord("A") + index) if lettered else str(index + 1)
        for index, each in enumerate(result.benchmarks)
    }
    write = time_writer(min(summary.p50 for summary in summaries if summary))
    rows = [["", f"median {result.comparisons[0].phase}", "samples", ""]]
    for each, summary in zip(result.benchmarks, summaries, strict=True):
        figures = [write(summary.p50), f"{summary.n:,}"] if summary else ["-", "0"]
        rows.append([labels[each.name], *figures, each.name])
    lines = table(rows, right=[1, 2], indent="")
    several = len({each.baseline for each in result.comparisons}) > 1
    for verdict in result.comparisons:
        lines += _verdict(verdict, labels, several)
    return lines


def overview(found: Overview) -> list[str]:
    """A note goes under its row, where it has room."""
    rows, noted = found.written(), NOTE in found.columns
    notes = ["", *(row[-1] * noted for row in rows[1:])]
    right = [index for index, key in enumerate(found.columns) if key in NUMBERS]
    blocks = table_rows([row[: -1 if noted else None] for row in rows], right)
    lines = paragraph(found.title)
    for block, note in zip(blocks, notes, strict=True):
        lines += block + paragraph(note, "    ", "    ")
    for each in found.statements:
        lines += paragraph(str(each))
        lines += [line for detail in each.details for line in paragraph(detail, "  ", "    ")]
    return lines + [line for remark in found.remarks for line in paragraph(remark, "  ", "    ")]


def history(found: History) -> list[str]:
    write = found.points[0].series.writer(found.points[0].summary.p50)
    rows = [
        [
            point.label,
            write(point.summary.p50),
            span(*point.summary.interval, write) if point.summary.interval else "",
            f"step: {point.step - 1:+.0%}" if point.step else "incomplete" * bool(point.error),
        ]
        for point in found.points
    ]
    return paragraph(f"history of {found.title}") + table(rows, right=[1, 2, 3])


def logs(benchmarks: Sequence[Benchmark]) -> list[str]:
    columns = ("p50", "mean", "stdev", "p0", "p90", "p99", "p100")
    rows, remarks = [], []
    for benchmark in benchmarks:
        series = benchmark.series[0]
        given, summary = series.observer or {}, series.summary
        if summary:
            count = str(summary.n)
            tails = [f"p{p}" for p in (90, 99) if not summary.supports(p)]
            values = [None if name in tails else getattr(summary, name) for name in columns]
        else:
            count, values = (
                str(given.get("num_runs", "-")),
                [given.get("summary", {}).get(n) for n in columns],
            )
        if summary or "summary" in given:
            figures = ["-" if value is None else figure(value) for value in values]
            rows.append([benchmark.name, series.unit, count, *figures])
        if "info_string" in given:
            remarks += paragraph(f"{benchmark.name}: {given['info_string']}")
    header = ["key", "unit", "n", "median", "mean", "stdev", "min", "p90", "p99", "max"]
    kept = [i for i in range(len(header)) if i < 3 or any(row[i] != "-" for row in rows)]
    cells = [[row[i] for i in kept] for row in [header, *rows]]
    return (table(cells, right=range(2, len(kept)), indent="") if rows else []) + remarks
