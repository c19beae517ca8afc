"""What torch.compile cost, whether that pays off, and where it stumbled."""

from collections.abc import Sequence

from torchbench_native.results.contents import CodePlace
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
        outcome = f"that pays off after about {counted(rounded(calls), 'call')}"
    else:
        outcome = "that never pays off" if low > 1 else "it is not shown ever to pay off"
    if rival is None:  # the verdict has the ratio
        return outcome
    bounds = f" ({1 / high:.2f} to {1 / low:.2f})" if low else ""
    return (
        f"{outcome}: a call has {1 / metrics['compiled_ratio']:.2f}x the speed of {rival}{bounds}"
    )


def lines(benchmark: Benchmark, subject: str = "", rival: str | None = "eager") -> list[str]:
    """None for a model that compiled nothing."""
    if "compile_ns" not in (metrics := benchmark.metrics):
        return []
    graphs, breaks = counted(metrics["compiled_graphs"], "graph"), metrics["graph_breaks"]
    cost = f"compiling {subject}".strip() + f" took {duration(metrics['compile_ns'], 3)}"
    cost += " with kernels from torch's cache" if metrics["compile_cached"] else ""
    found = [f"{cost} ({graphs}, {counted(len(breaks), 'graph break')})"]
    if "compiled_ratio" in metrics:
        found.append(_pay_off(benchmark, rival))
    return found + _places("graph break", breaks) + _places("recompile", metrics["recompiles"])
