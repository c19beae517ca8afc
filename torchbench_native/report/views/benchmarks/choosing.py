"""Finds the view that a benchmark's observer or workload names."""

import pkgutil

from torchbench_native.report.views.benchmarks.calls import CallsView
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.results.model import Benchmark
from torchbench_native.results.workloads import OBSERVER_VIEWS


def view_of(benchmark: Benchmark) -> BenchmarkView:
    name = OBSERVER_VIEWS.get(benchmark.observer or "", benchmark.descriptor.view)
    view: BenchmarkView = pkgutil.resolve_name(name)(benchmark)
    return view if view.is_complete else CallsView(benchmark)
