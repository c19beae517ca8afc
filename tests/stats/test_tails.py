import random
import statistics

import pytest
from scipy import stats

from torchbench_native.stats import queueing, tails
from torchbench_native.stats.proportions import wilson


def test_loadgens_counts_for_p99():
    assert [tails.requests_needed(misses, 99) for misses in (0, 1)] == [459, 662]
    assert [tails.misses_allowed(count, 99) for count in (458, 459, 661, 662)] == [-1, 0, 0, 1]


@pytest.mark.parametrize(
    "case", [(0, 459, 0.01), (7, 300, 0.05), (900, 10**5, 0.01), (1990, 2 * 10**5, 0.01)]
)
def test_the_binomial_distribution(case):
    assert tails.chance_of_at_most(*case) == pytest.approx(stats.binom.cdf(*case), rel=0.01)


@pytest.mark.parametrize("equal", [0, 31, 32])
def test_wilsons_interval(equal):
    assert wilson(equal / 32, 32) == pytest.approx(
        stats.binomtest(equal, 32).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize("load", [0.3, 0.7])
def test_the_simulated_queue_follows_the_md1_formula(load):
    times = queueing.arrivals(load / 5e-3, 100_000, random.Random(1))
    mean = statistics.fmean(queueing.Queue(1, [5e6]).responses(times, [1]))
    assert mean == pytest.approx(5e6 * (1 + load / (2 * (1 - load))), rel=0.03)


def test_the_simulated_queue_batches_as_the_native_one():
    """The case of tests/cpp/request_loop_test.cpp."""
    found = queueing.Queue(1, [100] * 3, 50).responses([10, 20, 30, 500, 540, 900], [1])
    assert found == [120, 110, 100, 150, 110, 150]


def test_the_interval_of_p99_holds_for_a_queue_whose_slow_responses_come_in_bursts():
    chance, queue = random.Random(0), queueing.Queue(1, [5e6])

    def responses(count):
        return queue.responses(queueing.arrivals(140, count, chance), [1])

    truth = statistics.quantiles(responses(400_000), n=100)[-1]
    intervals = [tails.percentile_interval(responses(5000), 99) for _ in range(100)]
    held = sum(low <= truth <= (high or truth) for low, high in intervals)
    assert held >= 85 and sum(high is not None for _, high in intervals) > 50
