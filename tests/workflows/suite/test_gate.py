import math
import random

import pytest
from scipy import stats

from torchbench_native import UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.results.details.cases import Case
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.stats.student import critical_value
from torchbench_native.workflows.suite.merging import Baseline
from torchbench_native.workflows.suite.sweep import rank_settings
from torchbench_native.workflows.suite.tasks import Task


def measured(name, ns, chance=None, batch=1):
    levels = [ns * (chance.lognormvariate(0, 0.02) if chance else 1) for _ in range(5)]
    series = Series("forward", "ns", [Run(i, samples=[at] * 3) for i, at in enumerate(levels)])
    settings, metrics = {"batch_size": batch}, {"calls_per_second": 1e9 / ns}
    return Benchmark(name, {}, [series], settings, metrics, case=Case(name, "run"))


def gates(old, new):
    result, plan = Result(new), StoppingOptions(fail_if_slower=0.01, family=len(new))
    Baseline("old", Result(old)).judge(result, {each.name: plan for each in new})
    return [each.gate for each in result.comparisons]


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 200])
@pytest.mark.parametrize("alpha", [0.05, 0.0005, 5e-6])
def test_students_t(alpha, freedom):
    expected = stats.t.isf(alpha / 2, freedom)
    assert critical_value(alpha, freedom) == pytest.approx(expected, rel=1e-6)


def test_the_gate_allows_for_the_number_of_cases():
    """Each case drifts by the assumed 5% at 95%, so one in 40 would pass a bound meant for one."""
    chance, spread = random.Random(0), math.log(1.05) / 1.96
    alone = together = 0
    for _ in range(20):
        old = [measured(str(index), 1000) for index in range(200)]
        new = [measured(each.name, 1000 * chance.lognormvariate(0, spread)) for each in old]
        together += "failed" in gates(old, new)
        alone += any(gates([a], [b]) == ["failed"] for a, b in zip(old, new, strict=True))
    assert together <= 1 and alone >= 15


def test_one_regression_among_many_still_trips_it():
    chance = random.Random(0)
    old = [measured(str(index), 1000, chance) for index in range(200)]
    new = [measured(str(index), 1600 if index == 7 else 1000, chance) for index in range(200)]
    assert [index for index, gate in enumerate(gates(old, new)) if gate == "failed"] == [7]


def test_a_baseline_of_something_else_is_refused():
    task = Task("net run", Case("net", "run"), "", StoppingOptions())
    with pytest.raises(UsageError, match="no times for this suite's cases"):
        Baseline("old", Result([measured("other", 1)])).shared_with([task])


@pytest.mark.parametrize(
    ("budget", "places"),
    [
        (None, ["behind", "behind", "tied", "best"]),
        (500, ["behind", "best", "over budget", "over budget"]),
        (402, ["best", "near budget", "over budget", "over budget"]),
        (50, ["over budget"] * 4),
    ],
)
def test_the_best_setting_within_a_budget(budget, places):
    times = {1: 100, 8: 400, 32: 1000, 64: 1990}
    cases = [measured(str(batch), ns, batch=batch) for batch, ns in times.items()]
    rank_settings(cases, budget)
    assert [each.case.sweep.place for each in cases] == places
