"""A profile for Perfetto or chrome://tracing: a typical call, laid out in the order of the tree."""

from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.results.layers.rows import self_time
from torchbench_native.results.layers.views import parents_of
from torchbench_native.results.model import Benchmark, Result

_DETAILS = ("type", "calls", "parameters", "macs", "output_shapes", "allocated_bytes", "peak_bytes")


def _events(benchmark: Benchmark, process: int) -> list[dict[str, Any]]:
    if "view" in benchmark.metrics:
        raise UsageError(
            f"{benchmark.name} was saved with only some of its layers.", "Use the full profile."
        )
    rows, parents = benchmark.layers, parents_of(benchmark.layers)
    # In whole nanoseconds, so that no rounding lets a child stick out of its parent.
    totals = [round(self_time(row)) for row in rows]
    for index in range(len(rows) - 1, 0, -1):
        totals[parents[index]] += totals[index]
    place = {"pid": process, "tid": 1}
    events = [{"name": "process_name", "ph": "M", "args": {"name": benchmark.name}, **place}]
    free = [0] * len(rows)  # where each row's next child starts
    for index, row in enumerate(rows):
        start = free[index] = free[parents[index]] if index else 0
        if index:
            free[parents[index]] += totals[index]
        if totals[index]:
            details = {key: value for key in _DETAILS if (value := getattr(row, key)) is not None}
            times = {"ts": start / 1e3, "dur": totals[index] / 1e3}
            events.append({"name": row.label, "ph": "X", **times, "args": details} | place)
    return events


def document(result: Result) -> dict[str, Any]:
    profiles = [each for each in result.benchmarks if each.layers and each.layers[0].total_ns]
    events = [event for index, each in enumerate(profiles) for event in _events(each, index + 1)]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
