"""The view of `load`."""

from torchbench_native.report.document import Block, Table, details
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.metric_rows import listed_rows, metric_row
from torchbench_native.report.views.statistics import SummaryRow, median_of, uncertainty
from torchbench_native.results.model import Benchmark
from torchbench_native.stats.order import median
from torchbench_native.text import Writer, counted, figure, size, span, time_writer


def _reading_rows(benchmark: Benchmark, typical: float, write: Writer) -> list[list[str]]:
    metrics, rows = benchmark.metrics, []
    if (share := metrics.get("reading_share")) is not None:
        rest = f"{share:.0%} of a load; the rest takes {write(typical * (1 - share))}"
        rows.append(["reading the file", write(typical * share), rest])
    if times := metrics.get("ratio_to_limit"):
        remark = f"the lower bound; a load takes {figure(times, 2)}x as long"
        rows += metric_row(benchmark, "read_limit_ns", remark)
    return rows


def _memory_lines(benchmark: Benchmark) -> list[str]:
    metrics, lines = benchmark.metrics, []
    amounts = {
        "at the peak": metrics.get("peak_bytes"),
        "retained": metrics.get("retained_bytes"),
        "on the device": metrics.get("retained_device_bytes"),
    }
    if parts := [f"{size(count)} {word}" for word, count in amounts.items() if count is not None]:
        lines.append(f"memory: {', '.join(parts)}")
    if (count := metrics.get("bytes_read")) is not None:
        lines.append(f"data read: {size(count)}")
    if faults := next(iter(metrics.get("page_faults", ())), None):
        later = f", {median(faults[1:]):,.0f} in a later one" if faults[1:] else ""
        lines.append(f"page faults: {faults[0]:,} in the first load{later}")
    if made_of := benchmark.model.get("composition"):
        largest = [f"{part} {size(count)}" for part, count in made_of.items() if count][:3]
        lines.append(f"file contents: {', '.join(largest)}")
    return lines


class LoadView(BenchmarkView):
    """Shows the first load apart from the later ones, since it is often several times slower."""

    sample = "to load"

    @property
    def is_complete(self) -> bool:
        series = self.benchmark.headline
        return bool(series and series.phase == self.workload.headline and series.samples)

    def remarks(self) -> list[str]:
        loads = self.benchmark.series[0]
        write = time_writer(median(loads.samples))
        return [f"The first load took {write(loads.samples[0])}."] if loads.samples[1:] else []

    def summary_rows(self) -> list[SummaryRow]:
        rows = super().summary_rows()
        if (later := rows[0].series.after_first()).samples:
            rows.insert(1, SummaryRow(self.benchmark, later, "load, after the first"))
        return rows

    def breakdown(self) -> list[Block]:
        return self.blocks() if self.is_complete else []

    def blocks(self) -> list[Block]:
        benchmark, loads = self.benchmark, self.benchmark.series[0]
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
            label = self.workload.label_of("destroy")
            rows.append([label, write(destroy), "median; not part of a load"])
        rows += _reading_rows(benchmark, typical, write) + listed_rows(benchmark)
        return [Table([], rows, [1]), *details(_memory_lines(benchmark))]
