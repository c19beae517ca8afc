"""The one table that sums up a ranking of formats, a suite, a sweep or replicas."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchbench_native.results.overviews.cases import of_cases
from torchbench_native.results.overviews.formats import of_formats
from torchbench_native.results.overviews.replicas import of_replicas
from torchbench_native.results.overviews.table import Overview, Summarise

if TYPE_CHECKING:
    from torchbench_native.results.model import Result


def overview(
    result: Result, summarise: Summarise = lambda series: series.summary
) -> Overview | None:
    """None for any other kind of result, and for several results together."""
    benchmarks = result.benchmarks
    if not benchmarks or any(each.origin for each in benchmarks):
        return None
    if forms := [(each, each.conversion) for each in benchmarks if each.conversion]:
        return of_formats(forms)
    if cases := [(each, each.case) for each in benchmarks if each.case]:
        return of_cases(result, cases, summarise)
    found = benchmarks[0].replication
    return of_replicas(benchmarks[0], found) if found else None
