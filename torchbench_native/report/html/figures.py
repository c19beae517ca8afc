"""Charts of figures: ratios, a cold start's phases, changes by layer, and history."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from torchbench_native.report.html.axes import Axis, Unit
from torchbench_native.report.html.samples import Chart
from torchbench_native.report.terminal_views import COLD_LABELS
from torchbench_native.results.answer import span
from torchbench_native.results.combined import History
from torchbench_native.results.model import COLD_PHASES, UNTIL_FIRST_ANSWER, Benchmark, Comparison
from torchbench_native.results.text import counted, duration, time_writer

_CHANGES_SHOWN = 15


def ratios(comparisons: Sequence[Comparison]) -> Chart:
    margins = [(1 / (1 + each.margin), 1 + each.margin) for each in comparisons]
    ends = [end for each in comparisons for end in (each.ratio, *(each.interval or ()))]
    ends += [end**2 for pair in margins for end in pair]
    axis = Axis.over(min(ends), max(ends), Unit("candidate's time over the baseline's", 1), True)
    rows = [
        {
            "name": each.candidate,
            "value": f"{each.ratio:.3f}",
            "verdict": each.verdict,
            "at": axis.at(each.ratio),
            "interval": each.interval and axis.between(*each.interval),
            "margin": axis.between(*margin),
            "tip": f"{each.sentence(each.candidate)}, against {each.baseline}; "
            f"margin {each.margin * 100:g}%",
        }
        for each, margin in zip(comparisons, margins, strict=True)
    ]
    return {"axis": axis, "rows": rows, "one": axis.at(1)}


def waterfall(benchmark: Benchmark) -> Chart:
    """Means, since those add up."""
    phases = [s for name in COLD_PHASES if (s := benchmark.phase(name)) and s.samples]
    means = [statistics.fmean(series.samples) for series in phases]
    axis = Axis(0, 1.02 * sum(means), Unit.suiting(sum(means), "ns"))
    rows, start, answered = [], 0.0, 0.0
    for series, mean in zip(phases, means, strict=True):
        name = COLD_LABELS.get(series.phase, series.phase.replace("_", " "))
        extent = span(min(series.samples), max(series.samples), time_writer(mean))
        early = series.phase in UNTIL_FIRST_ANSWER
        row = {"name": name, "value": f"{mean / 1e6:,.1f} ms", "early": early}
        rows.append(row | {"bar": axis.between(start, start + mean), "tip": f"{name}: {extent}"})
        start += mean
        answered = start if early else answered
    what = "first answer" if benchmark.phase("first_forward") else "loaded model"
    starts = counted(len(benchmark.series[0].samples), "cold start")
    caption = f"Means of {starts}. The line marks the {what}, after {duration(answered)}."
    chart = {"name": benchmark.name, "axis": axis, "rows": rows, "caption": caption}
    return chart | {"answer": axis.at(answered)}


def changes(comparison: Comparison) -> Chart:
    shown, rest = comparison.layers[:_CHANGES_SHOWN], comparison.layers[_CHANGES_SHOWN:]
    found = [(each.label, each.difference_ns, each) for each in shown]
    remainder = [(counted(len(rest), "more row"), sum(e.difference_ns for e in rest), None)]
    every = [*found, *remainder * bool(rest)]
    sizes = [0.0, *(ns for _, ns, _ in every)]
    largest = max(map(abs, sizes))
    axis, write = (
        Axis.over(min(sizes), max(sizes), Unit.suiting(largest, "ns")),
        time_writer(largest),
    )
    rows = []
    for name, ns, row in every:
        tip = name
        if row is not None:
            old, new = (
                "absent" if v is None else write(v) for v in (row.baseline_ns, row.candidate_ns)
            )
            tip = f"{name} {row.type}: {old} before, {new} after. {row.doubt.capitalize()}"
        verdict = "inconclusive" if not row or row.doubt else "slower" if ns > 0 else "faster"
        value = "+" * (ns > 0) + write(ns) + " ?" * bool(row and row.doubt)
        bar = axis.between(min(ns, 0), max(ns, 0))
        rows.append({"name": name, "value": value, "bar": bar, "verdict": verdict, "tip": tip})
    name = f"{comparison.candidate} against {comparison.baseline}"
    return {"name": name, "axis": axis, "rows": rows, "zero": axis.at(0)}


def history(found: History) -> Chart:
    points = found.points
    ends = [end for p in points for end in (p.summary.p50, *(p.summary.interval or ()))]
    first = points[0]
    axis = Axis.over(min(ends), max(ends), Unit.suiting(first.summary.p50, first.series.true_unit))
    write, width = first.series.writer(first.summary.p50), 100 / len(points)
    rows = []
    for index, point in enumerate(points):
        summary = point.summary
        low, high = (axis.at(end) for end in summary.interval or (summary.p50, summary.p50))
        bounds = f" ({span(*summary.interval, write)})" if summary.interval else ""
        when = str(point.origin.environment.get("time", ""))
        step = f"{point.step - 1:+.0%}" if point.step else ""
        lines = [point.label, when, write(summary.p50) + bounds, step and f"step of {step}"]
        lines += [f"Incomplete: {point.error}"] if point.error else []
        rows.append(
            {
                "x": round(width * (index + 0.5), 2),
                "y": axis.at(summary.p50),
                "interval": f"bottom:{low}%;height:{high - low:.2f}%",
                "edge": round(width * index, 2),
                "step": step,
                "label": point.label,
                "changed": point.changed,
                "error": point.error,
                "tip": "\n".join(filter(None, [*lines, *point.changed[:6]])),
            }
        )
    line = " ".join(
        f"{row['x']},{100 - axis.at(p.summary.p50):.2f}"
        for row, p in zip(rows, points, strict=True)
    )
    return {"name": found.title, "axis": axis, "rows": rows, "line": line}
