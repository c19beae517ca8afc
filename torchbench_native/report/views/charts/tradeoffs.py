"""Charts of one figure against another: load against latency, and throughput curves."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from torchbench_native.report.document import Section, chart_section
from torchbench_native.report.palette import OTHER, SERIES
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.report.views.statistics import median_of, times_plain_calls
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.text import counted, duration, figure

_SETTING_NAMES = {"batch_size": "batch size", "threads": "threads"}
_MARKS = {"best": "\u2605", "over budget": "\u00d7", "near budget": "?"}


def _time_axis(name: str, values: Sequence[float]) -> Axis:
    unit = Unit.suiting(min(values), "ns")
    return Axis.over(min(values), max(values), Unit(f"{name}, {unit.name}", unit.size))


def _against_latency(forms: Sequence[Benchmark], phase: str, name: str) -> Section | None:
    known = []
    for number, each in enumerate(forms, start=1):
        x, y = median_of(each, phase), median_of(each, "forward")
        if x and y:
            known.append((number, each, x, y))
    if not known:
        return None
    across = _time_axis(name, [x for _, _, x, _ in known])
    up = _time_axis("a call", [y for _, _, _, y in known])
    points = []
    for number, each, x, y in known:
        colour = SERIES[0] if each.conversion and each.conversion.best_for else OTHER
        tip = f"{each.name}\n{name}: {duration(x)}\na call: {duration(y)}"
        point = {"x": across.at(x), "y": up.at(y), "mark": number, "colour": colour, "tip": tip}
        points.append(point | {"name": each.name})
    caption = "Lower and further left is better. The best forms are in blue."
    if phase == "load":
        caption += " A mapped file loads at once, and pays for its weights in the first call."
    title = f"{name.capitalize()} against latency"
    chart = {"title": title, "across": across, "up": up, "points": points, "lines": []}
    return chart_section("tradeoff", chart | {"key": points}, title, "", caption)


def of_formats(result: Result) -> list[Section]:
    forms = [each for each in result.benchmarks if each.kind == "form"]
    forms = [each for each in forms if not each.error and not each.origin]
    forms.sort(key=lambda each: (each.conversion and each.conversion.time_ratio) or 0)
    kinds = (("load", "load"), ("after_import", "cold start"))
    return [chart for phase, name in kinds if (chart := _against_latency(forms, phase, name))]


def _curve(name: str, cases: Sequence[Benchmark]) -> Section | None:
    """A line for each thread count; or one over them, if the batch size is fixed."""
    swept = (key for key in _SETTING_NAMES if len({getattr(b.case, key) for b in cases}) > 1)
    if (setting := next(swept, None)) is None:
        return None
    sizes = [getattr(each.case, setting) for each in cases]
    across = Axis.over(min(sizes), max(sizes), Unit(_SETTING_NAMES[setting], 1))
    across = dataclasses.replace(across, marks=sorted(set(sizes))[:: 1 + len(set(sizes)) // 12])
    up = Axis.over(0, 1.05 * max(each.items_per_second or 0 for each in cases), Unit("items/s", 1))
    members: dict[str, list[Benchmark]] = {}
    for each in sorted(cases, key=lambda each: getattr(each.case, setting)):
        assert each.case is not None
        threads = "" if setting == "threads" else counted(each.settings.get("threads", 1), "thread")
        hosts = {other.case.host for other in cases if other.case}
        label = f"{threads} on {each.case.host}".strip() if len(hosts) > 1 else threads
        members.setdefault(label, []).append(each)
    points, lines = list[dict[str, Any]](), []
    for (label, own), colour in zip(members.items(), itertools.cycle(SERIES), strict=False):
        for each in own:
            place = each.case.sweep.place if each.case and each.case.sweep else ""
            rate, call = each.items_per_second or 0, duration(median_of(each) or 0)
            x, y = across.at(getattr(each.case, setting)), up.at(rate)
            mark = _MARKS.get(place, "")
            tip = f"{each.name}\n{figure(rate)} items/s, {call} a call\n{place}".strip()
            points.append({"x": x, "y": y, "mark": mark, "colour": colour, "tip": tip})
        path = " ".join(f"{each['x']},{100 - each['y']:.2f}" for each in points[-len(own) :])
        lines.append({"path": path, "colour": colour, "name": label, "mark": ""})
    caption = ""
    if any(point["mark"] for point in points):
        caption = "A star is the best, a cross is over the budget, and a question mark too near it."
    chart = {"title": "Throughput", "across": across, "up": up, "points": points, "lines": lines}
    chart["key"] = [each for each in lines if each["name"]]
    return chart_section("tradeoff", chart, "Throughput", name, caption)


def of_cases(result: Result) -> list[Section]:
    groups: dict[str, list[Benchmark]] = {}
    for each in result.benchmarks:
        if (case := each.case) and times_plain_calls(each) and each.items_per_second:
            workload = None if each.kind == "run" else each.kind
            name = ", ".join(
                filter(None, (case.model, workload, case.input, case.dtype, case.device))
            )
            members = groups.setdefault(name, [])
            if not each.error and not each.origin:
                members.append(each)
    return [chart for name, cases in groups.items() if (chart := _curve(name, cases))]
