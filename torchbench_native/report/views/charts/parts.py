"""Charts of what a training step, a request and a memory peak are made of."""

from collections.abc import Callable, Iterator, Mapping

from torchbench_native.report.document import Section, chart_section
from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.results.model import Benchmark
from torchbench_native.text import duration, size


def _end_to_end(
    parts: Mapping[str, float], unit: Unit, write: Callable[[float], str], line: float | None = None
) -> dict[str, object]:
    whole = sum(parts.values())
    axis, rows, start = Axis(0, 1.02 * max(whole, line or 0), unit), [], 0.0
    for part, amount in parts.items():
        name = part.replace("optimizer", "optimiser").replace("_", " ").replace("cache", "KV cache")
        row = {"name": name, "value": write(amount), "tip": f"{name}: {amount / whole:.1%}"}
        rows.append(row | {"bar": axis.between(start, start + amount), "early": True})
        start += amount
    return {"axis": axis, "rows": rows, "answer": axis.at(line or whole)}


def of_time(means: Mapping[str, float], label: str) -> Iterator[Section]:
    """Yields the chart of a sample's parts from their mean times, unless all are zero."""
    if whole := sum(means.values()):
        chart = _end_to_end(means, Unit.suiting(whole, "ns"), duration)
        caption = "The mean time of each part, laid end to end."
        yield chart_section("waterfall", chart, "Where the time goes", label, caption)


def of_memory(benchmark: Benchmark, label: str) -> Iterator[Section]:
    held = {
        name: count for name, count in benchmark.metrics.get("memory_parts", {}).items() if count
    }
    if whole := sum(held.values()):
        limit = benchmark.metrics.get("limit_bytes")
        unit = Unit("GB", 1e9) if max(whole, limit or 0) >= 1e9 else Unit("MB", 1e6)
        caption = "The tensors at the peak." + (
            f" The line is the limit, {size(limit)}." if limit else ""
        )
        most = benchmark.metrics.get("memory_parts_at_most", {}).get("gradients")
        if most and most > held.get("gradients", 0):
            caption += f" At another point of the step, the gradients take {size(most)}."
        chart = _end_to_end(held, unit, size, limit)
        yield chart_section("waterfall", chart, "Where the memory goes", label, caption)
