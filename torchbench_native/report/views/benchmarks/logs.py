"""The view of the keys that `parse` found in a log. Each keeps the unit that the log gave it."""

from collections.abc import Sequence

from torchbench_native.report.document import Block, Paragraph, Statement, Table
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.statistics import SummaryRow
from torchbench_native.text import figure


class LogView(BenchmarkView):
    """Shows one key of a log, which has samples, a summary without samples, or only text."""

    @property
    def is_complete(self) -> bool:
        return self.benchmark.headline is not None

    def remarks(self) -> list[str]:
        info = (self.benchmark.series[0].observer or {}).get("info_string")
        return [str(info)] if info else []

    def statement(self) -> Statement:
        name, series = self.benchmark.name, self.benchmark.series[0]
        if series.summary is not None:
            return super().statement()
        for key, word in (("p50", "median"), ("mean", "mean")):
            if (value := series.reported.get(key)) is not None:
                certainty = f"the {word} that the log reported; it has no samples"
                return Statement(name, series.writer(value)(value), certainty)
        return Statement(name, next(iter(self.remarks()), "no samples"), "")

    def opening(self) -> str:
        has_samples = self.benchmark.series[0].summary is not None
        return f"{self.benchmark.name}{' is' if has_samples else ':'} {self.statement().figure}."

    @classmethod
    def together(cls, views: Sequence[BenchmarkView]) -> list[Block]:
        """One table, with a row for each key."""
        rows, remarks = [], list[Block]()
        for row in (SummaryRow(each.benchmark, each.benchmark.series[0]) for each in views):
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
        table = Table(header, rows, range(2, len(kept)), detail=False)
        return [table, *remarks] if rows else remarks
