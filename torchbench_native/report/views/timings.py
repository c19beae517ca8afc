"""The blocks that show loads, cold starts, calls and logs in detail."""

from collections.abc import Sequence

from torchbench_native.report.document import Block, Paragraph, Table, details
from torchbench_native.report.views import devices
from torchbench_native.report.views.statistics import (
    SummaryRow,
    mean_of,
    median_of,
    sparkline,
    uncertainty,
)
from torchbench_native.results.model import COLD_PHASES, Benchmark, Series
from torchbench_native.stats.order import median
from torchbench_native.text import Writer, counted, duration, figure, size, span, time_writer

Rows = list[list[str]]

_FEWEST_FOR_A_HISTOGRAM, _WIDE_SPREAD = 40, 1.15
_COLD_LABELS = {
    "interpreter": "interpreter start",
    "import": "import torch",
    "format_import": "the format's imports",
    "steady": "steady calls",
    "harness": "this tool's set-up",
}


def cold_label(phase: str) -> str:
    return _COLD_LABELS.get(phase, phase.replace("_", " "))


def _why_loads_take_so_long(benchmark: Benchmark, typical: float, write: Writer) -> Rows:
    metrics, rows = benchmark.metrics, []
    if (share := metrics.get("reading_share")) is not None:
        rest = f"{share:.0%} of a load; the rest takes {write(typical * (1 - share))}"
        rows.append(["reading", write(typical * share), rest])
    if times := metrics.get("ratio_to_limit"):
        meaning = f"merely reading the file; a load is {figure(times, 2)}x that"
        rows.append(["limit", write(metrics["read_limit_ns"]), meaning])
    return rows


def _memory_of_loads(benchmark: Benchmark) -> list[str]:
    metrics, lines = benchmark.metrics, []
    amounts = {
        "read": metrics.get("bytes_read"),
        "at the peak": metrics.get("peak_bytes"),
        "retained": metrics.get("retained_bytes"),
        "on the device": metrics.get("retained_device_bytes"),
    }
    if parts := [f"{size(count)} {word}" for word, count in amounts.items() if count is not None]:
        lines.append(f"memory: {', '.join(parts)}")
    if faults := next(iter(metrics.get("page_faults", ())), None):
        later = f", {median(faults[1:]):,.0f} in a later one" if faults[1:] else ""
        lines.append(f"page faults: {faults[0]:,} in the first load{later}")
    if made_of := benchmark.model.get("composition"):
        largest = [f"{part} {size(count)}" for part, count in made_of.items() if count][:3]
        lines.append(f"archive: {', '.join(largest)}")
    return lines


def load(benchmark: Benchmark) -> list[Block]:
    loads = benchmark.series[0]
    first = median([run.samples[0] for run in loads.runs if run.samples])
    summary, later = loads.summary, loads.after_first().samples
    assert summary is not None
    typical, write = summary.p50, time_writer(summary.p50)
    rows = [["first load", write(first)]]
    if later:
        rows.insert(0, ["median", write(typical), uncertainty(loads, summary, write)])
        extent = f"{counted(len(later), 'load')}, from {span(min(later), max(later), write)}"
        rows.append(["later loads", write(median(later)), extent])
    if (destroy := median_of(benchmark, "destroy")) is not None:
        rows.append(["destroy", write(destroy), "median; not part of a load"])
    rows += _why_loads_take_so_long(benchmark, typical, write)
    return [Table([], rows, [1]), *details(_memory_of_loads(benchmark))]


def cold_start(benchmark: Benchmark) -> list[Block]:
    """Means, since those add up."""

    def write(ns: float) -> str:
        return f"{ns / 1e6:,.1f} ms"

    def row(label: str, series: Series) -> list[str]:
        spread = span(min(series.samples), max(series.samples), write) if series.runs[1:] else ""
        return [label, write(mean_of(series)), spread]

    last, answer = "load", "= model loaded"
    if benchmark.phase("first_forward"):
        last, answer = "first_forward", "= first answer"
    rows, lines, metrics = [], [], benchmark.metrics
    for phase in COLD_PHASES:
        if series := benchmark.phase(phase):
            rows.append(row(cold_label(phase), series))
        if phase == last:
            rows.append(row(answer, benchmark.series[0]))
    total = sum(mean_of(benchmark.phase(phase)) for phase in COLD_PHASES)
    wall = mean_of(benchmark.phase("wall"))
    rows.append(["= all phases", write(total), f"{write(wall)} seen from outside"])
    if (steady := median_of(benchmark, "forward")) is not None:
        lines.append(f"a steady call takes {duration(steady)} (median)")
    if peak := metrics.get("peak_bytes"):
        lines.append(f"memory: {size(peak)} at the peak, on top of import torch")
    if limit := metrics.get("read_limit_ns"):
        took, times = duration(limit), figure(metrics["ratio_to_limit"], 2)
        lines.append(f"merely reading the file cold takes {took}; the load is {times}x that")
    header = ["", "mean", f"of {counted(len(benchmark.series[0].runs), 'cold start')}"]
    return [Table(header, rows, [1]), *details(lines)]


def _costs_of_calls(benchmark: Benchmark, write: Writer) -> Rows:
    metrics, rows = benchmark.metrics, devices.time_rows(benchmark, write)
    if "calls_per_second" in metrics:
        rate, batch = metrics["calls_per_second"], benchmark.settings.get("batch_size") or 1
        items = f"{figure(rate * batch)} items/s, if {batch} is the batch" if batch > 1 else ""
        rows.append(["throughput", f"{figure(rate)} /s", items])
        switches = metrics["voluntary_switches_per_call"] + metrics["involuntary_switches_per_call"]
        use = f"{metrics['cores_busy']:.1f} cores; {figure(switches, 2)} context switches a call"
        rows.append(["CPU time", write(metrics["cpu_ns_per_call"]), use])
    if took := metrics.get("preprocess_ns"):
        rows.append(["preprocessing", duration(took), "for a batch; not part of a call"])
    for event in ("instructions", "cycles"):
        if count := metrics.get(f"{event}_per_call"):
            rows.append([event, f"{count:,.0f}", "a call"])
    return rows + devices.memory_rows(benchmark)


def _shapes(benchmark: Benchmark, write: Writer) -> Table:
    rows, is_data = [], "data" in benchmark.settings  # where the other arguments only repeat it
    for each in benchmark.metrics["shapes"]:
        times = each["first_ns"], each["p50_ns"]
        rows.append(
            [
                each["inputs"].partition(", ")[0] if is_data else each["inputs"],
                *("-" if ns is None else write(ns) for ns in times),
            ]
        )
    return Table(["shape", "first call", "median"], rows, [1, 2])


def calls(benchmark: Benchmark) -> list[Block]:
    row = SummaryRow(benchmark, series := benchmark.series[0])
    summary, first_run = row.summary, series.runs[0]
    assert summary is not None
    write = time_writer(summary.p50)
    rows = [["median", write(summary.p50), uncertainty(series, summary, write)]]
    rows += [[tail, write(ns)] for tail in ("p90", "p99") if (ns := row.figure(tail)) is not None]
    batched = f" of {first_run.batch:,} calls" if first_run.batch > 1 else ""
    count, extent = counted(summary.n, "sample"), span(summary.p0, summary.p100, write)
    rows.append(["mean", write(summary.mean), f"{count}{batched}, from {extent}"])
    blocks: list[Block] = [Table([], rows + _costs_of_calls(benchmark, write), [1])]
    blocks += details(devices.what_binds(benchmark))
    # A histogram tells something only where the samples are spread widely.
    if summary.n >= _FEWEST_FOR_A_HISTOGRAM and summary.p90 >= _WIDE_SPREAD * summary.p10:
        bars = sparkline(series.samples, summary, 30)
        blocks += details([f"spread: {write(summary.p0)} {bars} {write(summary.p99)} (p99)"])
    if warmup := first_run.warmup:
        shown = ", ".join(map(duration, warmup[:3])) + (", ..." if warmup[3:] else "")
        blocks += details([f"warm-up: {shown} ({counted(len(warmup), 'sample')})"])
    if "shapes" in benchmark.metrics:
        blocks.append(_shapes(benchmark, write))
    elif benchmark.settings.get("inputs", "none") != "none":
        blocks += details([f"inputs: {benchmark.settings['inputs']}"])
    return blocks


def logs(benchmarks: Sequence[Benchmark]) -> list[Block]:
    """In each key's own unit."""
    rows, remarks = [], list[Block]()
    for row in (SummaryRow(each, each.series[0]) for each in benchmarks):
        given, name = row.series.observer or {}, row.benchmark.name
        if row.summary or "summary" in given:
            count = row.summary.n if row.summary else given.get("num_runs", "-")
            values = map(row.figure, ("p50", "mean", "stdev", "p0", "p90", "p99", "p100"))
            figures = ["-" if value is None else figure(value) for value in values]
            rows.append([name, row.series.unit, str(count), *figures])
        if "info_string" in given:
            remarks.append(Paragraph(f"{name}: {given['info_string']}"))
    header = ["key", "unit", "n", "median", "mean", "stdev", "min", "p90", "p99", "max"]
    kept = [i for i in range(len(header)) if i < 3 or any(row[i] != "-" for row in rows)]
    header, *rows = ([row[i] for i in kept] for row in [header, *rows])
    return [Table(header, rows, range(2, len(kept)), detail=False), *remarks] if rows else remarks
