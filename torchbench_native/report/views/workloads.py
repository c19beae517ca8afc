"""The kinds of benchmark that have a statement and a table of their own, in every output."""

from torchbench_native.report.document import Block, Section, Statement
from torchbench_native.report.views import generation, memory, training
from torchbench_native.results.model import Benchmark

# A title, a phase that it needs, and its two views.
_VIEWS = {
    "generate": ("Generation", "output_token", generation.statement, generation.blocks),
    "train": ("Training step", "optimizer", training.statement, training.blocks),
    "memory": ("Memory", None, memory.statement, memory.blocks),
}


def has_own_view(benchmark: Benchmark) -> bool:
    """Not if it was cut down to one series, or broke off before its first sample."""
    if benchmark.kind not in _VIEWS:
        return False
    if (phase := _VIEWS[benchmark.kind][1]) is None:
        return "memory_method" in benchmark.metrics
    return bool((series := benchmark.phase(phase)) and series.samples)


def statement(benchmark: Benchmark) -> Statement:
    return _VIEWS[benchmark.kind][2](benchmark)


def blocks(benchmark: Benchmark) -> list[Block]:
    return _VIEWS[benchmark.kind][3](benchmark)


def section(benchmark: Benchmark, label: str) -> Section:
    return Section(blocks(benchmark), _VIEWS[benchmark.kind][0], label, "workload")
