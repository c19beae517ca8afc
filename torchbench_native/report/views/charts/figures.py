"""Charts of figures: ratios, a cold start's phases, changes by layer, and history."""

from collections.abc import Sequence

from torchbench_native.report.document import Section, chart_section
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.report.views.history import CORRECTED_FOR_THE_MACHINE
from torchbench_native.report.views.layer_rows import shown_and_rest
from torchbench_native.report.views.statistics import bounds, mean_of
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.history import BenchmarkHistory
from torchbench_native.results.layers.rows import UNEXPLAINED, LayerChange
from torchbench_native.results.model import Benchmark
from torchbench_native.results.workloads import COLD_PHASES, UNTIL_FIRST_ANSWER
from torchbench_native.text import counted, duration, span, time_writer

_CHANGES_SHOWN = 15


def ratios(comparisons: Sequence[Comparison]) -> Section:
    margins = [(1 / (1 + each.margin), 1 + each.margin) for each in comparisons]
    ends = [end for each in comparisons for end in (each.ratio, *(each.interval or ()))]
    ends += [end**2 for pair in margins for end in pair]
    axis = Axis.over(
        min(ends), max(ends), Unit("candidate's time relative to the baseline", 1), True
    )
    rows = []
    for each, margin in zip(comparisons, margins, strict=True):
        tip = f"{each.sentence(each.candidate)}, against {each.baseline}; "
        tip += f"margin {each.margin * 100:g}%"
        name = ", ".join(filter(None, [each.candidate, each.scope]))
        words = {"name": name, "value": f"{each.ratio:.3f}", "verdict": each.verdict}
        bar = each.interval and axis.between(*each.interval)
        places = {"at": axis.at(each.ratio), "interval": bar, "margin": axis.between(*margin)}
        rows.append({**words, **places, "tip": tip})
    caption = (
        "Each bar is a 95% confidence interval. A difference counts only if the whole bar is "
        "outside the "
    )
    caption += "shaded margin."
    chart = {"axis": axis, "rows": rows, "one": axis.at(1)}
    return chart_section("ratios", chart, "Ratios", "", caption)


def waterfall(benchmark: Benchmark, label: str) -> Section:
    """Returns the chart of a cold start's phases. It shows means, because those add up."""
    phases = [s for name in COLD_PHASES if (s := benchmark.phase(name)) and s.samples]
    means = [mean_of(series) for series in phases]
    axis = Axis(0, 1.02 * sum(means), Unit.suiting(sum(means), "ns"))
    rows, start, answered = [], 0.0, 0.0
    for series, mean in zip(phases, means, strict=True):
        name = benchmark.descriptor.label_of(series.phase)
        extent = span(min(series.samples), max(series.samples), time_writer(mean))
        early = series.phase in UNTIL_FIRST_ANSWER
        row = {"name": name, "value": f"{mean / 1e6:,.1f} ms", "early": early}
        rows.append(row | {"bar": axis.between(start, start + mean), "tip": f"{name}: {extent}"})
        start += mean
        answered = start if early else answered
    what = "first output" if benchmark.phase("first_forward") else "loaded model"
    starts = counted(len(benchmark.series[0].samples), "cold start")
    caption = f"Means of {starts}. The line marks the {what}, after {duration(answered)}."
    chart = {"axis": axis, "rows": rows, "answer": axis.at(answered)}
    return chart_section("waterfall", chart, "Cold start", label, caption)


def changes(comparison: Comparison) -> Section:
    shown, rest = shown_and_rest(comparison.layers, _CHANGES_SHOWN)
    every: list[tuple[str, float, LayerChange | None]]
    every = [(each.label, each.difference_ns, each) for each in shown]
    if rest:
        every.append((counted(len(rest), "more row"), sum(e.difference_ns for e in rest), None))
    sizes = [0.0, *(ns for _, ns, _ in every)]
    largest = max(map(abs, sizes))
    axis = Axis.over(min(sizes), max(sizes), Unit.suiting(largest, "ns"))
    write, rows = time_writer(largest), []
    for name, ns, row in every:
        tip = name
        if row is not None:
            sides = row.baseline_ns, row.candidate_ns
            old, new = ("absent" if side is None else write(side) for side in sides)
            tip = f"{name} {row.types}: {old} before, {new} after. {row.doubt.capitalize()}"
        direction = "slower" if ns > 0 else "faster"
        verdict = direction if row and row.clear else "inconclusive"
        value = ("+" if ns > 0 else "") + write(ns) + (" ?" if row and not row.clear else "")
        bar = axis.between(min(ns, 0), max(ns, 0))
        rows.append({"name": name, "value": value, "bar": bar, "verdict": verdict, "tip": tip})
    name = f"{comparison.candidate} against {comparison.baseline}"
    caption = "Changes in self time, which add up to the whole difference. A question mark means "
    caption += "that the change is within the noise."
    if any(each.path == UNEXPLAINED for each in comparison.layers):
        caption += " The layers were profiled after the verdict, and are scaled here to its times, "
        caption += "so they differ from the layer tables by the change in the machine's speed."
    chart = {"axis": axis, "rows": rows, "zero": axis.at(0)}
    return chart_section("changes", chart, "What changed", name, caption)


def history(found: BenchmarkHistory) -> Section:
    points = found.points
    ends = [end for p in points for end in (p.summary.p50, *(p.summary.interval or ()))]
    first = points[0]
    axis = Axis.over(min(ends), max(ends), Unit.suiting(first.summary.p50, first.series.true_unit))
    write, width = first.series.writer(first.summary.p50), 100 / len(points)
    rows, corners = [], []
    for index, point in enumerate(points):
        summary = point.summary
        low, high = (axis.at(end) for end in summary.interval or (summary.p50, summary.p50))
        interval = f" ({bounds(summary, write)})" if summary.interval else ""
        when = str(point.origin.environment.get("time", ""))
        step = f"{point.step - 1:+.0%}" if point.step else ""
        lines = [point.label, when, write(summary.p50) + interval, step and f"change of {step}"]
        lines += [point.step_place] if step else []
        lines += [f"Incomplete: {point.error}"] if point.error else []
        x, y = round(width * (index + 0.5), 2), axis.at(summary.p50)
        tip = "\n".join(filter(None, [*lines, *point.changed[:6]]))
        row = {"point": point, "step": step, "tip": tip, "edge": round(width * index, 2)}
        rows.append(row | {"x": x, "y": y, "interval": f"bottom:{low}%;height:{high - low:.2f}%"})
        corners.append(f"{x},{100 - y:.2f}")
    doubt = "These were measured separately, so a change may come from the machine."
    caption = "Medians with 95% confidence intervals, oldest first. "
    caption += CORRECTED_FOR_THE_MACHINE if found.by_reference else doubt
    chart = {"name": found.title, "axis": axis, "rows": rows, "line": " ".join(corners)}
    return chart_section(
        "history", chart | {"is_judged": found.judged > 1}, "History", found.title, caption
    )
