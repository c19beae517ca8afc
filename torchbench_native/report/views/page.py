"""The HTML report of a result: the answer, the notices, then every chart and table."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import astuple, replace

from torchbench_native import __version__
from torchbench_native.report import document as doc
from torchbench_native.report.views import (
    answer,
    findings,
    history,
    sheets,
    statistics,
    sweep_table,
)
from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.report.views.charts import (
    capacity,
    commits,
    curves,
    figures,
    layers,
    samples,
    tradeoffs,
)
from torchbench_native.report.views.layer_rows import step_change_tables
from torchbench_native.report.views.metric_rows import every_metric
from torchbench_native.report.views.names import Names
from torchbench_native.report.views.overviews import overview_of
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.history import histories_in, present_first
from torchbench_native.results.model import Benchmark, Result, Series
from torchbench_native.stats.summary import Summary
from torchbench_native.text import size

_MOST_ANSWERS, _MOST_CHARTS, _MOST_TREES, _MOST_ROWS = 6, 12, 4, 300
_STATISTICS = ("phase", "samples", "median", "95% CI", "mean", "min", "p90", "p99", "max")
_WHAT_COUNTS_MEAN = (
    "Counts are for one call. MACs are the multiply-adds of convolutions and matrix products, "
    "FLOPs are twice the MACs, and activations are those operators' output elements."
)
Item = TypeVar("Item")


class _SummarisedOnce(Series, dict=True):
    """A Series that caches its summary, which is slow to compute for a million samples."""

    @functools.cached_property
    def summary(self) -> Summary | None:
        return super().summary


def _cell(value: sheets.Cell) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value or ""


def _fact_pairs(facts: Mapping[str, object]) -> list[tuple[str, str]]:
    pairs = []
    for key, value in sheets.flattened(facts):
        is_size = key.endswith("_bytes") or key.startswith("composition ")
        text = size(value) if is_size and isinstance(value, int) else _cell(value)
        pairs.append((key.removesuffix("_bytes").replace("_", " ") if key.islower() else key, text))
    return pairs


def _as_the_table_has_them(result: Result) -> list[Comparison]:
    """Returns the comparisons with each form's wider interval, as the overview shows it."""
    forms = {each.name: each.conversion for each in result.benchmarks if each.conversion}
    return [
        replace(each, ratio=facts.time_ratio, interval=facts.time_ratio_interval)
        if (facts := forms.get(each.candidate)) and facts.time_ratio and facts.time_ratio_interval
        else each
        for each in result.comparisons
    ]


class _Page:
    """Builds a page's sections, and records what is left out for lack of room."""

    def __init__(self, result: Result) -> None:
        benchmarks = [
            replace(each, series=[_SummarisedOnce(*astuple(series)) for series in each.series])
            for each in result.benchmarks
        ]
        result = replace(result, benchmarks=benchmarks)
        self.histories = histories_in(result)
        self.result, self.latest = present_first(result, self.histories)
        self.overview = overview_of(self.result)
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
        views = [*map(view_of, benchmarks)]
        if views[1:] and not result.comparisons and not any(each.origin for each in benchmarks):
            yield from views[0].across(benchmarks)
        profiled = [each for each in benchmarks if each.findings is not None]
        for each in self.first(profiled, _MOST_CHARTS, "findings"):
            yield from findings.section(each, self.label(each))
            yield from findings.lines(each, self.label(each))
        for pair in self.first([e for e in result.comparisons if e.parts], _MOST_CHARTS, "parts"):
            name = f"{pair.candidate} against {pair.baseline}"
            yield doc.Section(step_change_tables(pair), "Which part changed", name, "parts")
        # An overview's table has the figures of plain calls already.
        own = [e for e in views if e.workload.parts or not self.overview]
        for view in self.first([e for e in own if e.breakdown()], _MOST_CHARTS, "tables of parts"):
            yield doc.Section(view.breakdown(), view.title, self.label(view.benchmark), "workload")
        groups = [found for e in views if (found := [*e.charts(self.label(e.benchmark))])]
        for group in self.first(groups, _MOST_CHARTS, "charts of parts"):
            yield from group
        if swept := sweep_table.blocks(result):
            yield doc.Section(swept, "At each size and setting", name="sweep")
        plots = tradeoffs.of_formats(result)
        plots += (by_setting := tradeoffs.of_cases(result))
        if not by_setting or len({e.case.work for e in result.benchmarks if e.case}) > 1:
            plots += curves.time_against_size(result)
        plots += capacity.latency_against_rate(result)
        yield from self.first(plots, _MOST_CHARTS, "curves")
        if result.bisection:
            yield commits.along_commits(result.bisection)
        elif result.comparisons:
            yield figures.ratios(self.first(_as_the_table_has_them(result), _MOST_ROWS, "ratios"))
        changed = [each for each in result.comparisons if each.layers]
        yield from map(figures.changes, self.first(changed, _MOST_CHARTS, "changes"))
        yield from map(figures.history, self.first(self.histories, _MOST_CHARTS, "histories"))
        trees = self.first([each for each in benchmarks if each.layers], _MOST_TREES, "profiles")
        colours = layers.colours_for(trees)
        for each in trees:
            yield from layers.sections(each, self.label(each), threshold_ns, colours)
        if sampled := [row for row in statistics.headlines(benchmarks) if row.summary]:
            shown = self.first(sampled, _MOST_CHARTS, "charts of samples")
            yield from samples.sections(shown, self.several)

    def _why_times_differ(self) -> Iterator[str]:
        result = self.result
        if any(each.conversion for each in result.benchmarks):
            yield (
                "These are the raw times. A slow form is timed only in the first rounds, and the "
                "machine's speed changes, so they can differ from the ranking's latencies. Those "
                "come from paired rounds, and are the ones to compare."
            )
        elif result.comparisons:
            yield (
                "A verdict comes from paired rounds, so it can differ from the ratio of these "
                "medians, and is the more precise."
            )

    def statistics(self) -> Iterator[doc.Section]:
        rows = [row for each in self.result.benchmarks for row in view_of(each).summary_rows()]
        for row in rows:
            row.phase = row.benchmark.descriptor.label_of(row.phase)
            if self.several:  # only the first column stays in view on a narrow screen
                row.phase = f"{row.benchmark.name}: {row.phase}"
        table = statistics.table(self.first(rows, _MOST_ROWS, "rows of statistics"), _STATISTICS)
        remark = doc.Paragraph(
            "CI is the median's confidence interval. p90 needs 100 samples, and p99 needs 1,000.",
            detail=True,
        )
        if table.rows:
            yield doc.Section(
                [table, remark, *doc.details(self._why_times_differ())],
                "Statistics",
                name="statistics",
            )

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
        groups = [("The machine", _fact_pairs(shared))]
        for each in self.first(self.result.benchmarks, _MOST_CHARTS, "benchmarks' conditions"):
            own = {key: v for key, v in sheets.facts_of(each).items() if shared.get(key) != v}
            metrics = [(metric.label, metric.text) for metric in every_metric(each)]
            groups.append((each.name, _fact_pairs(own) + metrics))
        for name, pairs in groups:
            if pairs:
                blocks.append(doc.Facts(name, pairs, folded=bool(blocks)))
        return doc.Section(blocks, "Conditions", name="conditions")


def document(result: Result, threshold_ns: float | None = None) -> doc.Document:
    page, names = _Page(result), Names(result)
    if overview := page.overview:
        statements, more, title = overview.statements, 0, overview.opening
    else:
        title = history.opening(page.histories) if page.histories else answer.opening(page.latest)
        statements, more = answer.statements(page.latest, _MOST_ANSWERS)
        statements[:0] = history.statements(page.histories)
    if failure := answer.gate_failure(result):
        title = f"The gate was not passed. {title}"
    blocks: list[doc.Block] = [doc.Answer([*failure, *statements])]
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
        footer.insert(
            0, f"This page shows only some {some}. The .json and .xlsx outputs have everything."
        )
    time = str(result.environment.get("time", "")).replace("T", " ").replace("+00:00", " UTC")
    return doc.Document(blocks, names.short(title), [answer.machine(result), time], footer)
