"""Charts of one figure against another: load against latency, and throughput curves."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from torchbench_native.report.document import Section, chart_section
from torchbench_native.report.palette import SERIES, nth_colour
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results.details.cases import Conversion
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.text import counted, duration, figure

_SETTING_NAMES = {"batch_size": "batch size", "seq_len": "length", "threads": "threads"}
_MARKS = {"best": "\u2605", "over budget": "\u00d7", "near budget": "?"}


def _time_axis(name: str, values: Sequence[float]) -> Axis:
    unit = Unit.suiting(min(values), "ns")
    return Axis.over(min(values), max(values), Unit(f"{name}, {unit.name}", unit.size))


def _upright(axis: Axis, ends: Sequence[float]) -> str:
    low, high = map(axis.at, ends)
    return f"bottom:{low}%;height:{high - low:.2f}%"


def _calls_of(form: Benchmark, originals_ns: float) -> list[float]:
    """Returns a form's latency, then any interval, derived from its ratio to the original."""
    facts = form.conversion or Conversion()
    if facts.time_ratio is None:
        return [median_of(form, "forward") or 0]
    return [originals_ns * each for each in (facts.time_ratio, *(facts.time_ratio_interval or ()))]


def _standing(form: Benchmark) -> str:
    facts = form.conversion or Conversion()
    if "steady state" in facts.best_for:
        return " (recommended)"
    return " (tied with the recommended form)" if "steady state" in facts.tied_for else ""


def _against_latency(forms: Sequence[Benchmark], phase: str, name: str) -> Section | None:
    """Plots latency against `phase`. A form has the same number and colour in every chart."""
    originals_ns, known = median_of(forms[0], "forward") or 0, []
    for index, each in enumerate(forms):
        series, calls = each.phase(phase), _calls_of(each, originals_ns)
        if series and series.samples and calls[0] and not each.error:
            ends = [min(series.samples), max(series.samples)]
            known.append((index, each, [median_of(each, phase) or 0, *ends], calls))
    if not known:
        return None
    times = [ns for _, _, xs, _ in known for ns in xs]
    # Widen the axis so that a slight lead does not fill it.
    across = _time_axis(name, [*times, max(times) / 4])
    up = _time_axis("latency", [ns for _, _, _, ys in known for ns in ys])
    points, ranges, extents = [], [], []
    for index, each, (x, *ends), (y, *interval) in known:
        label, place = each.name + _standing(each), {"x": across.at(x), "y": up.at(y)}
        point = place | {"colour": nth_colour(index), "mark": index + 1, "name": label}
        points.append(point | {"tip": f"{label}\n{name}: {duration(x)}\nlatency: {duration(y)}"})
        ranges += [point | {"style": _upright(up, interval)}] if interval else []
        extents.append(point | {"style": across.between(*ends)})
    caption = (
        "Lower and further left is better. Vertical bars are 95% confidence intervals, and "
        "horizontal bars "
    )
    caption += "span all samples. Forms whose bars overlap may be tied."
    if phase == "load":
        caption += (
            " A memory-mapped file loads at once, and its weights are read in the first call."
        )
    title = f"Latency against {name}"
    chart = {"title": title, "across": across, "up": up, "points": points, "lines": []}
    chart |= {"key": points, "ranges": ranges, "extents": extents}
    return chart_section("tradeoff", chart, title, "", caption)


def of_formats(result: Result) -> list[Section]:
    forms = [each for each in result.benchmarks if each.conversion and not each.origin]
    kinds = (
        (("load", "load time"), ("after_import", "cold start without import torch"))
        if forms
        else ()
    )
    return [chart for phase, name in kinds if (chart := _against_latency(forms, phase, name))]


class _Sweep:
    """Cases along the first setting that varies, with a line for each value of the others."""

    def __init__(self, name: str, cases: Sequence[Benchmark], varied: Sequence[str]) -> None:
        self._name, self._cases, self._setting = name, cases, varied[0]
        sizes = sorted({self._size(each) for each in cases})
        across = Axis.over(sizes[0], sizes[-1], Unit(_SETTING_NAMES[self._setting], 1))
        self._across = dataclasses.replace(across, marks=sizes[:: 1 + len(sizes) // 12])
        self._lines: dict[str, list[Benchmark]] = {}
        several_hosts = len({each.case.host for each in cases if each.case}) > 1
        for each in sorted(cases, key=self._size):
            assert each.case is not None
            words = [f"length {each.case.seq_len}"] if "seq_len" in varied[1:] else []
            if self._setting != "threads":
                words.append(counted(each.settings.get("threads", 1), "thread"))
            label = ", ".join(words) + (f" on {each.case.host}" if several_hosts else "")
            self._lines.setdefault(label.strip(), []).append(each)

    def _size(self, case: Benchmark) -> int:
        return getattr(case.case, self._setting) or 1

    def _chart(self, title: str, up: Axis, value: Callable[[Benchmark], float]) -> dict[str, Any]:
        points, lines = list[dict[str, Any]](), []
        for (label, own), colour in zip(self._lines.items(), itertools.cycle(SERIES), strict=False):
            for each in own:
                place = each.case.sweep.place if each.case and each.case.sweep else ""
                rate, call = figure(each.items_per_second or 0), duration(median_of(each) or 0)
                point = {"x": self._across.at(self._size(each)), "y": up.at(value(each))}
                tip = f"{each.name}\n{rate} items/s, {call} per call\n{place}".strip()
                words = {"mark": _MARKS.get(place, ""), "colour": colour, "tip": tip}
                points.append(point | words | {"case": each})
            path = " ".join(f"{each['x']},{100 - each['y']:.2f}" for each in points[-len(own) :])
            lines.append({"path": path, "colour": colour, "name": label, "mark": ""})
        chart = {"title": title, "across": self._across, "up": up, "points": points, "lines": lines}
        return chart | {"key": [each for each in lines if each["name"]]}

    def throughput(self) -> Section:
        most = max(each.items_per_second or 0 for each in self._cases)
        up = Axis.over(0, 1.05 * most, Unit("items/s", 1))
        chart, caption = self._chart("Throughput", up, lambda each: each.items_per_second or 0), ""
        if any(point["mark"] for point in chart["points"]):
            caption = (
                "A star marks the best setting, a cross one over the budget, and a question mark "
                "one too close to the budget to tell."
            )
        return chart_section("tradeoff", chart, "Throughput", self._name, caption)

    def latency(self) -> Section:
        sweeps = (each.case.sweep for each in self._cases if each.case and each.case.sweep)
        budget = next((each.budget_ns for each in sweeps), None)
        summaries = {id(e): s for e in self._cases if e.headline and (s := e.headline.summary)}
        times = [ns for each in summaries.values() for ns in (each.p50, *(each.interval or ()))]
        up = _time_axis("latency", [*times, *filter(None, [budget])])
        chart = self._chart("Latency", up, lambda each: median_of(each) or 0)
        intervals = ((point, summaries[id(point["case"])].interval) for point in chart["points"])
        chart["ranges"] = [each | {"style": _upright(up, ends)} for each, ends in intervals if ends]
        if budget:
            chart |= {"limit": up.at(budget), "limit_name": f"budget, {duration(budget, 3)}"}
        return chart_section(
            "tradeoff", chart, "Latency", self._name, "Medians, with 95% confidence intervals."
        )


def of_cases(result: Result) -> list[Section]:
    groups: dict[str, list[Benchmark]] = {}
    names_workloads = len({each.workload for each in result.benchmarks}) > 1
    for each in result.benchmarks:
        is_sound = not each.error and not each.origin and median_of(each)
        if (case := each.case) and is_sound and each.times_steady_calls and each.items_per_second:
            workload = each.workload if names_workloads else None
            words: tuple[str | None, ...] = (
                case.model,
                workload,
                case.input,
                case.dtype,
                case.device,
            )
            words += tuple(f"{name} {value}" for name, value in case.others.items())
            groups.setdefault(", ".join(filter(None, words)), []).append(each)
    charts = []
    for name, cases in groups.items():
        if varied := [k for k in _SETTING_NAMES if len({getattr(e.case, k) for e in cases}) > 1]:
            sweep = _Sweep(name, cases, varied)
            charts += [sweep.throughput(), sweep.latency()]
    return charts
