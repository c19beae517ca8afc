"""The view of `load --cold`. It shows means, because those add up to the total."""

from collections.abc import Iterator

from torchbench_native.report.document import Block, Section, Statement, Table, details
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.charts import figures
from torchbench_native.report.views.statistics import SummaryRow, mean_of, median_of
from torchbench_native.results.model import Series
from torchbench_native.text import duration, figure, size, span


def _milliseconds(ns: float) -> str:
    return f"{ns / 1e6:,.1f} ms"


def _row(label: str, series: Series) -> list[str]:
    spread = span(min(series.samples), max(series.samples), _milliseconds)
    return [label, _milliseconds(mean_of(series)), spread if series.runs[1:] else ""]


class ColdStartView(BenchmarkView):
    """The phases of a new process, up to its first output and beyond."""

    sample = "from a cold start"

    @property
    def is_complete(self) -> bool:
        series = self.benchmark.headline
        return bool(series and series.phase == self.workload.headline and series.samples)

    def remarks(self) -> list[str]:
        return [f"The phases add up to the mean, {duration(mean_of(self.benchmark.headline))}."]

    def _lines(self) -> list[str]:
        metrics, lines = self.benchmark.metrics, []
        if (steady := median_of(self.benchmark, "forward")) is not None:
            lines.append(f"After warm-up, a call takes {duration(steady)} (median).")
        if peak := metrics.get("peak_bytes"):
            lines.append(f"Peak memory is {size(peak)}, excluding torch itself.")
        if limit := metrics.get("read_limit_ns"):
            times = figure(metrics["ratio_to_limit"], 2)
            lines.append(
                f"A plain read of the uncached file takes {duration(limit)}; the load takes "
                f"{times}x as long."
            )
        return lines

    @property
    def _headline_name(self) -> str:
        has_output = self.benchmark.phase("first_forward")
        return "time to first output" if has_output else "time until loaded"

    def statement(self) -> Statement:
        found = super().statement()
        found.certainty = found.certainty.replace(self.workload.label, self._headline_name, 1)
        return found

    def summary_rows(self) -> list[SummaryRow]:
        names = {"cold_start": self._headline_name, "wall": "the process's wall time"}
        names["forward"] = "a call after warm-up"
        return [
            SummaryRow(self.benchmark, e, names.get(e.phase, "")) for e in self.benchmark.series
        ]

    def blocks(self) -> list[Block]:
        benchmark, rows, parts = self.benchmark, [], self.workload.parts
        last = "first_forward" if benchmark.phase("first_forward") else "load"
        for part in parts:
            if series := benchmark.phase(part.series):
                rows.append(_row(part.label, series))
            if part.series == last:
                rows.append(_row(f"= {self._headline_name}", benchmark.series[0]))
        total = sum(mean_of(benchmark.phase(part.series)) for part in parts)
        wall = _milliseconds(mean_of(benchmark.phase("wall")))
        rows.append(["= all phases", _milliseconds(total), f"the process's wall time is {wall}"])
        starts = len(benchmark.series[0].runs)
        header = ["", "mean", f"range of {starts:,} cold starts" if starts > 1 else ""]
        return [Table(header, rows, [1]), *details(self._lines()), *self.inputs()]

    def charts(self, label: str) -> Iterator[Section]:
        if self.benchmark.phase("import"):
            yield figures.waterfall(self.benchmark, label)
