"""What torch.compile cost, when that is recovered, and where it broke graphs or recompiled."""

from collections.abc import Sequence

from torchbench_native.results.metrics import CodePlace
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, rounded

_MOST_PLACES = 5


def _places(kind: str, places: Sequence[CodePlace]) -> list[str]:
    shown, rest = places[:_MOST_PLACES], places[_MOST_PLACES:]
    lines = [f"{kind} at {each['file']}:{each['line']}: {each['reason']}" for each in shown]
    return [*lines, f"and {counted(len(rest), f'more {kind}')}"] if rest else lines


def _pay_off(benchmark: Benchmark, rival: str | None) -> str:
    metrics = benchmark.metrics
    low, high = metrics["compiled_ratio_interval"] or (0, float("inf"))
    if (calls := metrics["pays_off_after"]) is not None:
        outcome = f"the compile time is recovered after about {counted(rounded(calls), 'call')}"
    elif low > 1:
        outcome = "compiling made it slower"
    else:
        outcome = "compiling gave no measurable speed-up"
    if rival is None:  # the verdict has the ratio
        return outcome
    bounds = f", 95% CI: {1 / high:.2f} to {1 / low:.2f}" if low else ""
    return f"{outcome} ({1 / metrics['compiled_ratio']:.2f}x the speed of {rival}{bounds})"


def lines(benchmark: Benchmark, subject: str = "", rival: str | None = "eager") -> list[str]:
    """The lines about compiling, if the model compiled anything."""
    if "compile_ns" not in (metrics := benchmark.metrics):
        return []
    graphs, breaks = counted(metrics["compiled_graphs"], "graph"), metrics["graph_breaks"]
    cost = f"compiling {subject}".strip() + f" took {duration(metrics['compile_ns'], 3)}"
    cost += " with kernels from torch's cache" if metrics["compile_cached"] else ""
    found = [f"{cost} ({graphs}, {counted(len(breaks), 'graph break')})"]
    if "compiled_ratio" in metrics:
        found.append(_pay_off(benchmark, rival))
    return found + _places("graph break", breaks) + _places("recompile", metrics["recompiles"])
