"""All of a result, for the HTML page: the answer, the notices, then whatever it holds."""

import functools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec.structs import astuple, replace

from torchbench_native import __version__
from torchbench_native.report import document as doc
from torchbench_native.report.views import answer, devices, opening, sheets, statistics, workloads
from torchbench_native.report.views.charts import (
    capacity,
    commits,
    figures,
    layers,
    parts,
    samples,
    tradeoffs,
)
from torchbench_native.report.views.names import Names
from torchbench_native.report.views.overviews import overview_of
from torchbench_native.results import combined
from torchbench_native.results.model import Benchmark, Comparison, Result, Series
from torchbench_native.stats.summary import Summary

_MOST_ANSWERS, _MOST_CHARTS, _MOST_TREES, _MOST_ROWS = 6, 12, 4, 300
_STATISTICS = ("phase", "samples", "median", "95% interval", "mean", "min", "p90", "p99", "max")
_WHAT_COUNTS_MEAN = (
    "For one call. MACs are the multiply-adds of convolutions and matrix products, FLOPs twice "
    "that, and activations the elements of their outputs."
)
Item = TypeVar("Item")


class _SummarisedOnce(Series, dict=True):
    """A page asks for a summary many times, and one of a million samples takes a while."""

    @functools.cached_property
    def summary(self) -> Summary | None:
        return super().summary


def _cell(value: sheets.Cell) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value or ""


def _as_the_table_has_them(result: Result) -> list[Comparison]:
    """The interval of a form also allows for other instances of it."""
    forms = {each.name: each.conversion for each in result.benchmarks if each.conversion}
    return [
        replace(each, ratio=facts.time_ratio, interval=facts.time_ratio_interval)
        if (facts := forms.get(each.candidate)) and facts.time_ratio and facts.time_ratio_interval
        else each
        for each in result.comparisons
    ]


class _Page:
    """Keeps track of what there was no room for."""

    def __init__(self, result: Result) -> None:
        benchmarks = [
            replace(each, series=[_SummarisedOnce(*astuple(series)) for series in each.series])
            for each in result.benchmarks
        ]
        result = replace(result, benchmarks=benchmarks)
        self.histories = combined.histories(result)
        self.result, self.latest = combined.present_first(result, self.histories)
        self.several = len(benchmarks) > 1  # so that each table and chart needs a name
        self.left_out: list[str] = []

    def first(self, items: Sequence[Item], most: int, what: str) -> Sequence[Item]:
        if len(items) > most:
            self.left_out.append(f"{what} ({most:,} of {len(items):,})")
        return items[:most]

    def label(self, benchmark: Benchmark) -> str:
        return benchmark.name if self.several else ""

    def charts(self, threshold_ns: float | None) -> Iterator[doc.Section]:
        result, benchmarks = self.result, self.result.benchmarks
        detailed = [*filter(workloads.has_own_view, benchmarks)]
        for each in self.first(detailed, _MOST_CHARTS, "tables of parts"):
            yield workloads.section(each, self.label(each))
            yield from parts.sections(each, self.label(each))
        on_devices = [each for each in benchmarks if each.phase("forward_device")]
        for each in self.first(on_devices, _MOST_CHARTS, "devices' tables"):
            yield devices.section(each, self.label(each))
        plots = tradeoffs.of_formats(result) + tradeoffs.of_cases(result)
        plots += capacity.latency_against_rate(result)
        yield from self.first(plots, _MOST_CHARTS, "curves")
        if result.bisection:
            yield commits.along_commits(result.bisection)
        elif result.comparisons:
            yield figures.ratios(self.first(_as_the_table_has_them(result), _MOST_ROWS, "ratios"))
        changed = [each for each in result.comparisons if each.layers]
        yield from map(figures.changes, self.first(changed, _MOST_CHARTS, "changes"))
        yield from map(figures.history, self.first(self.histories, _MOST_CHARTS, "histories"))
        cold = [each for each in benchmarks if each.kind == "cold" and each.phase("import")]
        cold = [each for each in cold if each.series[0].samples]
        for each in self.first(cold, _MOST_CHARTS, "cold starts"):
            yield figures.waterfall(each, self.label(each))
        trees = self.first([each for each in benchmarks if each.layers], _MOST_TREES, "profiles")
        colours = layers.colours_for(trees)
        for each in trees:
            yield from layers.sections(each, self.label(each), threshold_ns, colours)
        if sampled := [row for row in statistics.headlines(benchmarks) if row.summary]:
            shown = self.first(sampled, _MOST_CHARTS, "charts of samples")
            yield from samples.sections(shown, self.several)

    def statistics(self) -> Iterator[doc.Section]:
        rows = [row for each in self.result.benchmarks for row in statistics.every_phase(each)]
        for row in rows:
            row.phase = row.phase.replace("_", " ")
        titles = ("benchmark", *_STATISTICS) if self.several else _STATISTICS
        table = statistics.table(self.first(rows, _MOST_ROWS, "rows of statistics"), titles)
        remark = doc.Paragraph("p90 is given from 100 samples, and p99 from 1,000.", detail=True)
        if table.rows:
            yield doc.Section([table, remark], "Statistics", name="statistics")

    def counts(self) -> Iterator[doc.Section]:
        sheet, start = sheets.counts(self.result), 0 if self.several else 1
        bounded = ("MACs", "FLOPs", "activations") if "uncounted" in sheet.header else ()
        header = [f"{title} (at least)" if title in bounded else title for title in sheet.header]
        shown = self.first([*sheet.rows], _MOST_ROWS, "counts")
        rows = [[*map(_cell, row[start:])] for row in shown]
        table = doc.Table(header[start:], rows, range(1 - start, len(header)))
        remark = doc.Paragraph(_WHAT_COUNTS_MEAN, detail=True)
        if rows:
            yield doc.Section([remark, table], "Counts", name="counts")

    def conditions(self) -> doc.Section:
        shared, blocks = self.result.environment, list[doc.Block]()
        groups = [("The machine", dict(shared))]
        for each in self.first(self.result.benchmarks, _MOST_CHARTS, "benchmarks' conditions"):
            own = sheets.facts_of(each).items()
            groups.append((each.name, {key: v for key, v in own if shared.get(key) != v}))
        for name, facts in groups:
            if facts:
                pairs = [(key.replace("_", " "), _cell(v)) for key, v in sheets.flattened(facts)]
                blocks.append(doc.Facts(name, pairs, folded=bool(blocks)))
        return doc.Section(blocks, "Conditions", name="conditions")


def document(result: Result, threshold_ns: float | None = None) -> doc.Document:
    page, names = _Page(result), Names(result)
    if overview := overview_of(page.result):
        statements, more = overview.statements, 0
    else:
        statements, more = answer.statements(page.latest, _MOST_ANSWERS)
    blocks: list[doc.Block] = [doc.Answer(statements)]
    if more:
        blocks.append(doc.Paragraph(f"{more} more are in the tables below.", detail=True))
    blocks.append(doc.Notes(page.first(names.notices(result.notices), _MOST_ROWS, "notices")))
    if overview:
        remarks = doc.details(page.first(overview.remarks, _MOST_ROWS, "remarks"))
        blocks.append(doc.Section([*overview.tables(), *remarks], overview.title, name="overview"))
        if overview.how_to:
            blocks.append(doc.Section(overview.how_to, "How to run it"))
    blocks += [*page.charts(threshold_ns), *page.statistics(), *page.counts(), page.conditions()]
    footer = [f"Made by torchbench_native {__version__}"]
    if some := ", ".join(page.left_out):
        footer.insert(0, f"This page shows only some {some}. The .json and .xlsx hold all.")
    time = str(result.environment.get("time", "")).replace("T", " ").replace("+00:00", " UTC")
    title = names.short(opening.sentence(page.latest, statements, page.histories))
    return doc.Document(blocks, title, [answer.machine(result), time], footer)
