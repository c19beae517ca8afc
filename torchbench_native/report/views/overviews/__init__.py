"""The table that sums up formats, capacity, a suite, a sweep, replicas, a bisection or tuning."""

from torchbench_native.report.views.overviews.bisection import of_bisection
from torchbench_native.report.views.overviews.capacity import of_capacity
from torchbench_native.report.views.overviews.cases import of_cases
from torchbench_native.report.views.overviews.formats import of_formats
from torchbench_native.report.views.overviews.overview import Overview
from torchbench_native.report.views.overviews.replicas import of_replicas
from torchbench_native.report.views.overviews.tuning import of_tuning
from torchbench_native.results.model import Result

# Each gives None for a result that lacks what it shows.
_OVERVIEWS = (of_tuning, of_bisection, of_formats, of_capacity, of_replicas, of_cases)


def overview_of(result: Result) -> Overview | None:
    """Returns the result's overview, or None if it needs none or combines several results."""
    if any(each.origin for each in result.benchmarks):
        return None
    return next(filter(None, (make(result) for make in _OVERVIEWS)), None)
