"""One notice for the cases of a suite that share its code."""

import pytest

from torchbench_native.results.details.cases import Case
from torchbench_native.results.model import Benchmark
from torchbench_native.results.notices import Notice
from torchbench_native.workflows.suite import merging


@pytest.mark.parametrize(("second", "end"), [(3, "case."), (1, "case, though the details differ.")])
def test_one_cases_figure_is_not_claimed_for_another(second, end):
    def benchmark(name, count):
        notice = Notice("few_processes", f"{name} had {count} processes.", "")
        return Benchmark(name, {}, [], case=Case("model", "run", notices=[notice]))

    (merged,) = merging._notices([benchmark("short", 3), benchmark("long", second)])
    assert merged.message == f"short had 3 processes. The same goes for 1 more {end}"
