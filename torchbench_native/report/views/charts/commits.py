"""A bisection's ratios, along its commits."""

import math
from itertools import pairwise
from typing import Any

from torchbench_native.report.document import Section, chart_section
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.results.details.bisection import Bisection
from torchbench_native.stats.ratios import Ratio
from torchbench_native.text import ratio_bounds

_ROOM_FOR_A_LABEL = 4  # per cent of the width


def _over_the_good_end(found: Bisection) -> dict[str, Ratio]:
    """Returns each commit's time relative to the good end, chaining ratios where needed."""
    known, baselines = {found.good: Ratio(0, 0)}, dict[str, str]()
    for trial in found.trials:
        is_direct = baselines.setdefault(trial.commit, trial.baseline) == trial.baseline
        if is_direct and (base := known.get(trial.baseline)):
            own = Ratio.from_interval(trial.ratio, trial.interval)
            known[trial.commit] = Ratio(base.log + own.log, math.hypot(base.radius, own.radius))
    return known


def along_commits(found: Bisection) -> Section:
    ratios = _over_the_good_end(found)
    ends = [end for each in ratios.values() for end in (each.value, *(each.interval or ()))]
    axis = Axis.over(min(ends), max(ends), Unit(f"time relative to {found.good[:7]}", 1))
    steps = {each.trial.commit: each.trial for each in found.slowdowns if each.limit == "commit"}
    width, points, failures = (
        100 / len(found.commits),
        list[dict[str, Any]](),
        list[dict[str, Any]](),
    )
    for index, commit in enumerate(found.commits):
        x, name = round(width * (index + 0.5), 2), f"{commit.hash[:7]} {commit.subject}"
        if commit.hash in found.skipped:
            failures.append({"x": x, "tip": f"{name}\nskipped: {found.skipped[commit.hash]}"})
        elif ratio := ratios.get(commit.hash):
            bounds = ratio.interval or (ratio.value, ratio.value)
            low, high = map(axis.at, bounds)
            step = f"{steps[commit.hash].ratio - 1:+.1%}" if commit.hash in steps else ""
            tip = f"{name}\n{ratio.value:.3f}x ({ratio_bounds(bounds)})"
            point = {"x": x, "y": axis.at(ratio.value), "edge": round(width * index, 2)}
            bar = f"bottom:{low}%;height:{high - low:.2f}%"
            points.append(point | {"interval": bar, "step": step, "tip": tip})
    # Each commit gets the strip of the chart that is nearest to it, since a dot is hard to tap.
    marks = sorted([*points, *failures], key=lambda each: each["x"])
    edges = [0, *((a["x"] + b["x"]) / 2 for a, b in pairwise(marks)), 100]
    labelled = -math.inf
    for mark, (left, right) in zip(marks, pairwise(edges), strict=True):
        mark["width"] = round(right - left, 2)
        if mark["x"] - labelled >= _ROOM_FOR_A_LABEL:
            mark["label"], labelled = mark["tip"][:7], mark["x"]
    caption = (
        "Each measured commit with its confidence interval, oldest first. A cross marks a commit "
        "that failed."
    )
    chart = {
        "axis": axis,
        "points": points,
        "failures": failures,
        "one": axis.at(1),
        "marks": marks,
    }
    return chart_section("commits", chart, "Time by commit", "", caption)
