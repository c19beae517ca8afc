"""The view of timed calls: a forward pass, or any workload that names no view of its own."""

from collections.abc import Iterator

from torchbench_native.report.document import Block, Paragraph, Section, Table, details
from torchbench_native.report.views.benchmarks import devices
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.metric_rows import listed_rows, metric_row
from torchbench_native.report.views.statistics import SummaryRow, mean_of, sparkline, uncertainty
from torchbench_native.results.metrics import COUNT
from torchbench_native.results.model import Benchmark
from torchbench_native.text import Writer, counted, duration, figure, span, time_writer

_FEWEST_FOR_A_HISTOGRAM, _WIDE_SPREAD = 40, 1.15
_NOTABLE_FAULTS = 100


def _cost_rows(benchmark: Benchmark, write: Writer) -> list[list[str]]:
    metrics, rows = benchmark.metrics, devices.time_rows(benchmark, write)
    if "calls_per_second" in metrics:
        rate, batch = metrics["calls_per_second"], benchmark.settings.get("batch_size") or 1
        items = f"{COUNT.write(rate * batch)} items/s at batch size {batch}" if batch > 1 else ""
        switches = metrics["voluntary_switches_per_call"] + metrics["involuntary_switches_per_call"]
        use = f"{metrics['cores_busy']:.1f} cores; {figure(switches, 2)} context switches/call"
        if (faults := metrics.get("page_faults_per_call", 0)) >= _NOTABLE_FAULTS:
            use += f"; {faults:,.0f} page faults/call"
        rows += metric_row(benchmark, "calls_per_second", items)
        rows += metric_row(benchmark, "cpu_ns_per_call", use)
    return rows + listed_rows(benchmark) + devices.memory_rows(benchmark)


def _shapes(benchmark: Benchmark, write: Writer) -> Table:
    rows, is_data = [], "data" in benchmark.settings  # then the other inputs only repeat the shape
    for each in benchmark.metrics["shapes"]:
        shape = each["inputs"].partition(", ")[0] if is_data else each["inputs"]
        times = each["first_ns"], each["p50_ns"]
        rows.append([shape, *("-" if ns is None else write(ns) for ns in times)])
    return Table(["shape", "first call", "median"], rows, [1, 2])


def _denoising_steps(benchmark: Benchmark) -> list[str]:
    if not (steps := benchmark.metrics.get("denoising_step_ns")):
        return []
    write = time_writer(min(steps), 3)
    return [f"{counted(len(steps), 'denoising step')}: {', '.join(map(write, steps))}"]


class CallsView(BenchmarkView):
    """The median and the tail, the workload's parts, and what the calls cost."""

    def blocks(self) -> list[Block]:
        benchmark, series = self.benchmark, self.benchmark.headline
        if series is None or (summary := series.summary) is None:
            return [Paragraph("no samples", detail=True)]
        row, first_run, write = (
            SummaryRow(benchmark, series),
            series.runs[0],
            time_writer(summary.p50),
        )
        rows = [["median", write(summary.p50), uncertainty(series, summary, write)]]
        rows += [[p, write(ns)] for p in ("p90", "p99") if (ns := row.figure(p)) is not None]
        batched = f" of {first_run.batch:,} calls" if first_run.batch > 1 else ""
        count, extent = counted(summary.n, "sample"), span(summary.p0, summary.p100, write)
        rows.append(["mean", write(summary.mean), f"{count}{batched}; range {extent}"])
        blocks: list[Block] = [
            Table([], rows + self.part_rows() + _cost_rows(benchmark, write), [1])
        ]
        blocks += details([*devices.bottleneck(benchmark), *_denoising_steps(benchmark)])
        # A histogram is informative only where the samples are spread widely.
        if summary.n >= _FEWEST_FOR_A_HISTOGRAM and summary.p90 >= _WIDE_SPREAD * summary.p10:
            bars = sparkline(series.samples, summary, 30)
            blocks += details([f"histogram: {write(summary.p0)} {bars} {write(summary.p99)} (p99)"])
        if warmup := first_run.warmup:
            shown = ", ".join(map(duration, warmup[:3])) + (", ..." if warmup[3:] else "")
            blocks += details([f"warm-up: {shown} ({counted(len(warmup), 'sample')})"])
        if "shapes" in benchmark.metrics:
            blocks.append(_shapes(benchmark, write))
        return blocks + self.inputs()

    def breakdown(self) -> list[Block]:
        rows = self.part_rows() + listed_rows(self.benchmark)
        return [Table([], rows, [1]), *details(_denoising_steps(self.benchmark))] if rows else []

    def charts(self, label: str) -> Iterator[Section]:
        from torchbench_native.report.views.charts import parts  # only a page needs it

        means = {e.label: mean_of(self.benchmark.phase(e.series)) for e in self.workload.parts}
        yield from parts.of_time(means, label)
        if self.benchmark.phase(f"{self.workload.headline}_device"):
            yield devices.section(self.benchmark, label)
