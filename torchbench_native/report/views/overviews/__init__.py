"""The one table that sums up formats, capacity, a suite, a sweep, replicas or a bisection."""

from torchbench_native.report.views.overviews.bisection import of_bisection
from torchbench_native.report.views.overviews.capacity import of_capacity
from torchbench_native.report.views.overviews.cases import of_cases
from torchbench_native.report.views.overviews.formats import of_formats
from torchbench_native.report.views.overviews.overview import Overview
from torchbench_native.report.views.overviews.replicas import of_replicas
from torchbench_native.results.model import Result


def overview_of(result: Result) -> Overview | None:
    """None for any other kind of result, and for several results together."""
    benchmarks = result.benchmarks
    if result.bisection:
        return of_bisection(result.bisection)
    if not benchmarks or any(each.origin for each in benchmarks):
        return None
    if benchmarks[0].kind == "form":
        return of_formats([(each, each.conversion) for each in benchmarks if each.conversion])
    if servers := [(each, each.capacity) for each in benchmarks if each.capacity]:
        return of_capacity(servers)
    if benchmarks[0].kind == "replicas":
        return of_replicas(benchmarks[0])
    cases = [(each, each.case) for each in benchmarks if each.case]
    return of_cases(result, cases) if cases else None
