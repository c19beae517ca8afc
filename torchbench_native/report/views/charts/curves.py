"""A sweep's time against its size."""

import dataclasses
from typing import Any

from torchbench_native.report.document import Section, chart_section
from torchbench_native.report.palette import nth_colour
from torchbench_native.report.views import sweeps
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.results.model import Result
from torchbench_native.text import duration


def time_against_size(result: Result) -> list[Section]:
    if (found := sweeps.curves(sweeps.rows_of(result))) is None:
        return []
    along, curves = found
    sizes = sorted({size for own in curves.values() for size, _ in own})
    times = [row.median_ns for own in curves.values() for _, row in own]
    across = Axis.over(sizes[0], sizes[-1], Unit(along, 1))
    across = dataclasses.replace(across, marks=sizes[:: 1 + len(sizes) // 8])
    up = Axis.over(min(times), max(times), Unit.suiting(min(times), "ns"))
    points, lines = list[dict[str, Any]](), []
    for index, (name, own) in enumerate(curves.items()):
        line = {"colour": nth_colour(index), "mark": index + 1, "name": name}
        for size, row in own:
            tip = f"{name}\n{along} {size:,}: {duration(row.median_ns)}"
            points.append(line | {"x": across.at(size), "y": up.at(row.median_ns), "tip": tip})
        path = " ".join(f"{each['x']},{100 - each['y']:.2f}" for each in points[-len(own) :])
        lines.append(line | {"path": path})
    title = f"Time against {along}"
    chart = {"title": title, "across": across, "up": up, "points": points, "lines": lines}
    return [chart_section("tradeoff", chart | {"key": lines}, title, "", "Median times.")]
