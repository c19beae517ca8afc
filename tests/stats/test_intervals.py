import math

import numpy as np
import pytest
from scipy import stats

from torchbench_native.stats import intervals, patterns
from torchbench_native.stats.ratios import Ratio, mean_ratio


@pytest.mark.parametrize("n", range(6, 21))
def test_order_interval_is_the_sign_tests(n):
    values = np.random.default_rng(n).normal(size=n)
    expected = stats.quantile_test(values).confidence_interval(0.95)
    assert intervals.order_interval(values) == (expected.low, expected.high)


def test_the_interval_covers_how_processes_differ():
    random, held = np.random.default_rng(0), 0
    for _ in range(200):
        runs = [random.lognormal(random.normal(0, 0.1), 0.01, 50) for _ in range(6)]
        (low, high), scope = intervals.median_interval(runs, np.median(runs))
        held += low <= 1 <= high
    assert scope == "processes" and held >= 190


@pytest.mark.parametrize(
    ("ratio", "radius", "verdict"),
    [
        (1.03, 0.01, "slower"),
        (0.7, 0.1, "faster"),
        (1.002, 0.001, "equivalent"),
        (1.012, 0.005, "inconclusive"),
        (1.0, 0.05, "inconclusive"),
        (5.0, math.inf, "inconclusive"),
    ],
)
def test_verdict_needs_the_whole_interval_on_one_side_of_the_margin(ratio, radius, verdict):
    assert Ratio(math.log(ratio), radius).verdict(0.01) == verdict


def test_the_candidates_share_one_chance_of_an_error():
    values = np.random.default_rng(0).normal(size=9)
    expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / 5)
    assert np.log(mean_ratio(list(values), 5).interval) == pytest.approx(expected, rel=1e-4)


def test_patterns_are_rare_in_plain_noise():
    random = np.random.default_rng(0)
    plain = [random.lognormal(0, 0.2, 300) for _ in range(100)]
    assert sum(patterns.two_modes(each) is not None for each in plain) == 0
    assert sum(patterns.drift([each]) is not None for each in plain) <= 5


def test_planted_patterns_are_found():
    noise = np.random.default_rng(0).lognormal(0, 0.02, 600)
    fast, slow, share = patterns.two_modes(noise * np.tile([100, 100, 200], 200))
    assert (fast, slow, share) == pytest.approx((100, 200, 1 / 3), rel=0.01)
    assert patterns.drift([noise * np.repeat([1, 1.1, 1.2], 200)]) == pytest.approx(1.2, rel=0.01)
    assert patterns.drift([[100 + 5 * process] * 3 for process in range(9)]) == pytest.approx(
        135 / 105
    )


def test_growth_must_be_steady_to_be_a_leak():
    assert patterns.steady_growth([(n, 5000 * n) for n in (2, 3, 4, 8, 16)]) == 5000
    assert patterns.steady_growth([(n, 10**8 * (n > 4)) for n in range(2, 9)]) is None
