"""Puts the page together: the answer, the notices, then whatever the result holds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import jinja2
from markupsafe import Markup

from torchbench_native import __version__
from torchbench_native.report import tables, terminal
from torchbench_native.report.html import figures, layers, samples, tradeoffs
from torchbench_native.results import answer, combined
from torchbench_native.results.model import Benchmark, Result, Series
from torchbench_native.results.overviews import overview
from torchbench_native.results.overviews.table import NOTE, NUMBERS, Overview
from torchbench_native.results.text import inert

_ASSETS = Path(__file__).with_name("assets")
_MOST_ANSWERS, _MOST_CHARTS, _MOST_TREES, _MOST_ROWS = 6, 12, 4, 300
Item = TypeVar("Item")


@functools.cache
def _template() -> jinja2.Template:
    def finalize(value: object) -> object:
        plain = type(value) is str
        return "\n".join(map(inert, str(value).split("\n"))) if plain else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["asset"] = lambda name: Markup((_ASSETS / name).read_text("utf-8"))
    return environment.get_template("page.html")


class _Page:
    def __init__(self, result: Result) -> None:
        self.digest = samples.Digest()
        self.histories = combined.histories(result, self.digest.summary)
        result, self.latest = combined.present_first(result, self.histories)
        self.result = result
        self.left_out: list[str] = []
        every = ((each, each.headline) for each in result.benchmarks)
        self.sampled = [
            (b, series) for b, series in every if series and self.digest.summary(series)
        ]

    def first(self, items: Sequence[Item], most: int, what: str) -> Sequence[Item]:
        if len(items) > most:
            self.left_out.append(f"{what} ({most:,} of {len(items):,})")
        return items[:most]

    def distributions(self) -> list[samples.Chart]:
        """Measurements of the same kind share an axis; a log's keys have nothing in common."""
        groups: dict[object, list[tuple[str, Series]]] = {}
        for benchmark, series in self.first(self.sampled, _MOST_CHARTS, "distributions"):
            own = series.observer and (benchmark.origin or benchmark).name
            groups.setdefault((series.phase, series.true_unit, own), []).append(
                (benchmark.name, series)
            )
        return [samples.distribution(group, self.digest) for group in groups.values()]

    def statistics(self) -> list[list[str]]:
        rows = []
        every = [(b, *pair) for b in self.result.benchmarks for pair in tables.phases(b)]
        for benchmark, phase, series in self.first(every, _MOST_ROWS, "rows of statistics"):
            if found := self.digest.summary(series):
                write = series.writer(found.p50)
                bounds = answer.span(*found.interval, write) if found.interval else "too few"
                tails = [
                    write(getattr(found, f"p{p}")) if found.supports(p) else "" for p in (90, 99)
                ]
                middle = [write(found.p50), bounds, write(found.mean), write(found.p0)]
                label = phase.replace("_", " ")
                rows.append(
                    [benchmark.name, label, f"{found.n:,}", *middle, *tails, write(found.p100)]
                )
        return rows

    def overview(self, found: Overview) -> dict[str, Any]:
        header, *rows = found.written()
        kinds = [
            "" if key in NUMBERS else "text wraps" if key == NOTE else "text" for key in header
        ]
        remarks = self.first(found.remarks, _MOST_ROWS, "remarks")
        table = {"header": header, "rows": rows, "kinds": kinds}
        return table | {"title": found.title, "remarks": remarks}

    def counts(self) -> tables.Table:
        table = tables.counts(self.result)
        rows = self.first(list(table.rows), _MOST_ROWS, "counts")
        header = [
            f"{title} (at least)"
            if "uncounted" in table.header and title in ("MACs", "FLOPs", "activations")
            else title
            for title in table.header
        ]
        return tables.Table(header, [[_cell(cell) for cell in row] for row in rows])

    def conditions(self) -> list[tuple[str, list[tuple[str, str]]]]:
        shared = self.result.environment

        def own(benchmark: Benchmark) -> dict[str, Any]:
            facts = tables.facts_of(benchmark) | benchmark.metrics
            return {key: value for key, value in facts.items() if shared.get(key) != value}

        shown = self.first(self.result.benchmarks, _MOST_CHARTS, "benchmarks' conditions")
        groups = [("The machine", shared), *((each.name, own(each)) for each in shown)]
        return [
            (
                name,
                [(key.replace("_", " "), _cell(value)) for key, value in tables.flattened(facts)],
            )
            for name, facts in groups
            if facts
        ]

    def context(self, threshold_ns: float | None) -> dict[str, Any]:
        result, digest = self.result, self.digest
        benchmarks, comparisons = result.benchmarks, result.comparisons
        statements, more = answer.statements(self.latest, digest.summary, _MOST_ANSWERS)
        if summed_up := overview(result, digest.summary):
            statements, more = summed_up.statements, 0
        plots = tradeoffs.of_formats(result) + tradeoffs.of_cases(result)
        cold = [each for each in benchmarks if each.phase("import") and each.series[0].samples]
        changed = [each for each in comparisons if each.layers]
        layered = [each for each in benchmarks if each.layers]
        trees = self.first(layered, _MOST_TREES, "profiles")
        colours = layers.colours_for(trees)
        timelines = self.first(self.sampled, _MOST_CHARTS, "charts over time")
        return {
            "statements": statements,
            "more_statements": more,
            "notices": self.first(result.notices, _MOST_ROWS, "notices"),
            "overview": summed_up and self.overview(summed_up),
            "plots": self.first(plots, _MOST_CHARTS, "curves"),
            "ratios": comparisons and figures.ratios(self.first(comparisons, _MOST_ROWS, "ratios")),
            "changes": list(map(figures.changes, self.first(changed, _MOST_CHARTS, "changes"))),
            "histories": list(
                map(figures.history, self.first(self.histories, _MOST_CHARTS, "histories"))
            ),
            "waterfalls": list(
                map(figures.waterfall, self.first(cold, _MOST_CHARTS, "cold starts"))
            ),
            "trees": [layers.section(each, threshold_ns, colours) for each in trees],
            "distributions": self.distributions(),
            "timelines": [samples.timeline(b.name, series, digest) for b, series in timelines],
            "statistics": self.statistics(),
            "counts": self.counts(),
            "conditions": self.conditions(),
            "left_out": self.left_out,
            "machine": terminal.machine(result),
            "time": str(result.environment.get("time", ""))
            .replace("T", " ")
            .replace("+00:00", " UTC"),
            "several": len(benchmarks) > 1,
            "version": __version__,
        }


def _cell(value: tables.Cell) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value or ""


def render(result: Result, threshold_ns: float | None) -> str:
    return _template().render(_Page(result).context(threshold_ns))
