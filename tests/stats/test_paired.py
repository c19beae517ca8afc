import numpy as np
import pytest
from scipy import stats

from torchbench_native.options import StoppingOptions
from torchbench_native.sampling.rules.verdict import Verdict
from torchbench_native.stats.paired import Turn, total_ratio, typical_ratio
from torchbench_native.stats.summary import WANDER, summarize


def rounds(logs):
    return [[(Turn(1, 1, 1), Turn(ns, ns, 1)) for ns in np.exp(own)] for own in logs]


def test_the_rounds_give_tukey_and_mclaughlins_interval():
    logs = np.random.default_rng(0).standard_t(3, 200) / 50
    estimate = typical_ratio(rounds(logs.reshape(4, 50)))
    low, high = stats.mstats.trimmed_mean_ci(logs, (0.2, 0.2))
    assert estimate.log == pytest.approx(stats.trim_mean(logs, 0.2))
    assert estimate.radius_of_rounds(0.05) == pytest.approx((high - low) / 2, rel=1e-3)


@pytest.mark.parametrize("instances", [0, 0.005, 0.01, 0.05])
@pytest.mark.parametrize("replicates", [3, 8])
def test_the_interval_holds_however_instances_differ(instances, replicates):
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        logs = random.normal(0, instances, (replicates, 1)) + random.normal(
            0, 0.03, (replicates, 30)
        )
        ratio = typical_ratio(rounds(logs)).ratio(Verdict(StoppingOptions()).alpha(1))
        held += abs(ratio.log) <= ratio.radius
    assert held >= 0.93 * 400


def test_the_total_counts_every_call():
    logs = np.log(np.tile([1, 1, 1, 9], (3, 10)))
    assert np.exp(total_ratio(rounds(logs)).log) == pytest.approx(3)


def test_a_fast_process_counts_for_no_more_than_a_slow_one():
    runs = [[1.0] * 200] * 4 + [[2.0] * 100] * 6
    assert summarize(runs, WANDER).p50 == 2
    assert summarize([[1.0] * 30] * 2 + [[2.0] * 10] * 2, WANDER).p50 == 1.5


def test_the_interval_of_a_run_does_not_reach_below_every_sample():
    summary = summarize([[ms, ms + 1] for ms in (25, 26, 33, 45, 50)], WANDER)
    assert summary.interval[0] == 25 and summary.interval[1] > 50
