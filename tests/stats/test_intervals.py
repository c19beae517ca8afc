import math

import numpy as np
import pytest
from scipy import integrate, stats

from torchbench_native.stats import intervals, patterns
from torchbench_native.stats.ratios import Ratio, paired_ratio


@pytest.mark.parametrize("n", range(6, 21))
def test_order_interval_is_the_sign_tests(n):
    values = np.random.default_rng(n).normal(size=n)
    expected = stats.quantile_test(values).confidence_interval(0.95)
    assert intervals.order_interval(values) == (expected.low, expected.high)


def bayes_factor(values, distance):
    """Of nine values, against a mean that lies this far from theirs. By numerical integration."""
    t = stats.ttest_1samp(values, values.mean() - distance).statistic
    effect = stats.norm(scale=0.15**-0.5)  # the prior that docs/method.md gives
    mixed, _ = integrate.quad(lambda d: stats.nct.pdf(t, 8, 3 * d) * effect.pdf(d), -4, 12)
    return mixed / stats.t.pdf(t, 8)


def test_at_the_edge_of_the_radius_the_bayes_factor_is_one_over_alpha():
    values = np.random.default_rng(0).normal(size=9)
    assert bayes_factor(values, intervals.anytime_radius(values)) == pytest.approx(20, rel=1e-3)


def test_looking_after_every_replicate_keeps_the_error_rate():
    ours = students = 0
    for values in np.random.default_rng(0).normal(size=(400, 50)):
        looks = [values[:n] for n in range(4, 51)]
        ours += any(abs(seen.mean()) > intervals.anytime_radius(seen) for seen in looks)
        t = np.array([abs(seen.mean()) / seen.std(ddof=1) * math.sqrt(len(seen)) for seen in looks])
        students += any(t > stats.t.ppf(0.975, np.arange(3, 50)))
    assert ours <= 0.05 * 400 < students / 3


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
    """Among five, each interval's edge is where the Bayes factor reaches 5 / 0.05."""
    values = np.random.default_rng(0).normal(size=9)
    assert bayes_factor(values, paired_ratio(list(values), 5).radius) == pytest.approx(
        100, rel=1e-3
    )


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
