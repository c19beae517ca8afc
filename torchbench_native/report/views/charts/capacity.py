"""Latency against the rate of requests."""

import itertools
from typing import Any

from torchbench_native.report.document import Section, chart_section
from torchbench_native.report.palette import SERIES
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.results.details.capacity import Trial
from torchbench_native.results.model import Result
from torchbench_native.text import counted, duration

_MARKS = {"holds": "\u2713", "misses": "\u00d7", "unproven": "?"}
_FADING = "mask:linear-gradient(transparent,#000)"
_TITLE = "Latency against request rate"


def latency_against_rate(result: Result) -> list[Section]:
    servers = [(e.name, e.capacity) for e in result.benchmarks if e.capacity and not e.origin]
    curves: list[tuple[str, bool, list[tuple[Trial, float]]]] = []
    for name, found in servers:
        trials, prefix = (
            sorted(found.trials, key=lambda e: e.rate),
            f"{name}, " if servers[1:] else "",
        )
        tails = [(each, each.tail_ns) for each in trials if each.tail_ns]
        medians = [(each, each.median_ns) for each in trials if each.median_ns]
        curves += [
            (f"{prefix}p{found.percentile:g}", True, tails),
            (f"{prefix}median", False, medians),
        ]
    if not (times := [ns for _, _, own in curves for _, ns in own]):
        return []
    first = servers[0][1]
    times += filter(None, [first.bound_ns])
    unit = Unit.suiting(min(times), "ns")
    up = Axis.over(min(times), max(times), Unit(f"response, {unit.name}", unit.size))
    across = Axis.over(
        0, max(e.rate for _, _, own in curves for e, _ in own), Unit("requests/s", 1)
    )
    points, lines, ranges = list[dict[str, Any]](), [], []
    for (name, is_tail, own), colour in zip(curves, itertools.cycle(SERIES), strict=False):
        for trial, ns in own:
            place = {"x": across.at(trial.rate), "y": up.at(ns), "colour": colour}
            tip = (
                f"{name}: {duration(ns)}\n{counted(trial.requests, 'request')} at {trial.rate:g}/s"
            )
            points.append(
                place | {"mark": _MARKS.get(trial.outcome, "") if is_tail else "", "tip": tip}
            )
            if is_tail and trial.tail_interval:
                # The binomial test has shown that a rate which holds is under the bound.
                shown_under = first.bound_ns if trial.outcome == "holds" else None
                ends = [*filter(None, (trial.tail_interval[1], shown_under))]
                low, high = up.at(trial.tail_interval[0]), up.at(min(ends, default=up.high))
                style = f"bottom:{low}%;height:{high - low:.2f}%"
                ranges.append(place | {"style": style if ends else f"{style};{_FADING}"})
        if own:
            path = " ".join(f"{each['x']},{100 - each['y']:.2f}" for each in points[-len(own) :])
            lines.append({"path": path, "colour": colour, "name": name, "mark": ""})
    chart = {"title": _TITLE, "across": across, "up": up, "points": points, "lines": lines}
    chart |= {"key": lines, "ranges": ranges}
    caption = (
        "Bars are 95% confidence intervals. A rate with too few requests for the tail percentile "
        "shows only its median. A bar that fades has too few for an upper end."
    )
    if first.bound_ns:
        chart |= {"limit": up.at(first.bound_ns), "limit_name": first.bound_in_words}
        caption += (
            f" The dashed line is the bound, {first.bound_in_words}. A tick means that it was met,"
        )
        caption += (
            " a cross that it was missed, and a question mark that the trial was inconclusive."
        )
    return [chart_section("tradeoff", chart, _TITLE, "", caption)]
