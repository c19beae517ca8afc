"""Draws a sweep with matplotlib."""

from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.report.views import sweeps
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.results.model import Result


def plot(result: Result, axes: Any) -> Any:
    if (found := sweeps.curves(sweeps.rows_of(result))) is None:
        advice = 'Measure a list of sizes, as in batch_size=[1, 8] or inputs="1x{64,128}x8".'
        raise UsageError("This result has no sweep over a size.", advice)
    try:
        from matplotlib import pyplot
    except ImportError:
        raise UsageError("plot needs matplotlib.", "Run `pip install matplotlib`.") from None
    (along, curves), axes = found, axes or pyplot.subplots()[1]
    sizes = sorted({size for own in curves.values() for size, _ in own})
    times = [row.median_ns for own in curves.values() for _, row in own]
    unit = Unit.suiting(min(times), "ns")
    for name, own in curves.items():
        medians = [row.median_ns / unit.size for _, row in own]
        label = name.replace("$", r"\$")  # matplotlib would read it as mathematics
        axes.plot([size for size, _ in own], medians, marker="o", label=f" {label}")
    for set_scale, values in ((axes.set_xscale, sizes), (axes.set_yscale, times)):
        set_scale("log" if Axis.over(min(values), max(values), unit).logarithmic else "linear")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.set(xlabel=along, ylabel=f"median time, {unit.name}")
    axes.legend()
    return axes
