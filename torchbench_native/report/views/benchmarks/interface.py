"""The base class of the views of a benchmark. Its defaults suit any workload that is timed."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Sequence
from typing import Any

from torchbench_native.report.document import Block, Paragraph, Section, Statement, Table, details
from torchbench_native.report.views.benchmarks import compilation, devices
from torchbench_native.report.views.metric_rows import listed_rows
from torchbench_native.report.views.statistics import SummaryRow, median_row, uncertainty
from torchbench_native.results.model import Benchmark
from torchbench_native.text import size


class BenchmarkView:
    """Everything that the outputs say about one benchmark."""

    tabulates_layers = False  # its main table, in CSV, is that of its layers
    has_own_statement = False  # the statement says more than the headline median
    sample = "per call"  # completes "It takes 5 ms ..."

    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark, self.workload = benchmark, benchmark.descriptor

    @property
    def is_complete(self) -> bool:
        """Whether the view's data is all there. If not, the benchmark is shown as plain calls."""
        return True

    @property
    def title(self) -> str:
        return self.workload.label.capitalize()

    def heading(self) -> str:
        """The benchmark's name, and the settings that distinguish it from others of that model."""
        model, settings = self.benchmark.model, self.benchmark.settings
        parts = [model.get("format"), "size_bytes" in model and size(model["size_bytes"])]
        if model.get("format") not in ("python", "command"):
            parts.append(settings.get("loader") or settings.get("runtime"))
        parts += [
            model.get("random_weights") and "random weights",
            *(settings.get("method"), settings.get("device_name"), settings.get("dtype")),
            settings.get("provider"),
            "autocast" in settings and f"autocast to {settings['autocast']}",
            settings.get("runtime") == "openvino" and f"openvino in {settings.get('precision')}",
            settings.get("mode") == "train" and not self.workload.trains and "train",
            settings.get("compile") and "compiled",
            settings.get("compile_mode"),
        ]
        shown = dict.fromkeys(str(part) for part in parts if part)
        return f"{self.benchmark.name} ({', '.join(shown)})"

    def remarks(self) -> list[str]:
        """The sentences under the headline figure."""
        return []

    def statement(self) -> Statement:
        """The headline figure and its uncertainty."""
        name, series = self.benchmark.name, self.benchmark.headline
        if series is None or (summary := series.summary) is None:
            return Statement(name, "no samples", "")
        write = series.writer(summary.p50)
        label = self.workload.label_of(series.phase)
        certainty = f"median {label}; {uncertainty(series, summary, write)}"
        return Statement(name, write(summary.p50), certainty, self.remarks())

    def opening(self) -> str:
        """The sentence that a page about this benchmark opens with."""
        series = self.benchmark.headline
        if series is None or (summary := series.summary) is None:
            return f"{self.benchmark.name} has no samples."
        return (
            f"{self.benchmark.name} takes {series.writer(summary.p50)(summary.p50)} {self.sample}."
        )

    def blocks(self) -> list[Block]:
        """The full report, as the terminal shows it under the heading."""
        raise NotImplementedError

    @classmethod
    def together(cls, views: Sequence[BenchmarkView]) -> list[Block]:
        """Several benchmarks with this view, in the terminal."""
        found: list[Block] = []
        for each in views:
            lines = compilation.lines(each.benchmark) + devices.conditions(each.benchmark)
            found += [Paragraph(each.heading()), *each.blocks(), *details(lines)]
        return found

    def inputs(self) -> list[Block]:
        """The line that names its inputs. Varying shapes get a table or a verdict each instead."""
        inputs = self.benchmark.settings.get("inputs", "none")
        is_fixed = inputs != "none" and "shapes" not in self.benchmark.metrics
        return details([f"inputs: {inputs}"] if is_fixed else [])

    def context(self) -> list[Block]:
        """What an observer's view says about the workload, under its own figures."""
        return []

    @classmethod
    def compared(cls, benchmarks: Sequence[Benchmark]) -> list[Block]:
        """What a comparison says about the workload, under its verdicts."""
        return []

    @classmethod
    def across(cls, benchmarks: Sequence[Benchmark]) -> list[Section]:
        """A page's sections on several benchmarks of one measurement together."""
        return []

    def of_the_workload(self) -> BenchmarkView:
        """The view that the benchmark would have without its observer."""
        view: BenchmarkView = pkgutil.resolve_name(self.workload.view)(self.benchmark)
        return view

    def part_rows(self) -> list[list[str]]:
        """The median of each part of a sample."""
        parts = self.workload.parts
        return [row for e in parts for row in median_row(self.benchmark, e.series, e.label)]

    def breakdown(self) -> list[Block]:
        """What a page, a comment and a notebook show besides the statement. A table comes first."""
        rows = listed_rows(self.benchmark)
        return [Table([], rows, [1])] if rows else []

    def charts(self, label: str) -> Iterator[Section]:
        """The view's own sections of the HTML page. `label` names it among several benchmarks."""
        return iter(())

    def summary_rows(self) -> list[SummaryRow]:
        """The benchmark's rows in a table of statistics."""
        return [SummaryRow(self.benchmark, series) for series in self.benchmark.series]

    def case_cells(self) -> dict[str, Any]:
        """The view's extra columns in the table of a sweep or a suite."""
        return {}

    def case_remarks(self) -> list[str]:
        """Sentences under that table, each of which is shown once."""
        return []
