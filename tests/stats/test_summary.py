import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from torchbench_native.stats.summary import summarize


def test_figures_that_fai_pep_gives():
    summary = summarize([[100, 110, 130, 170, 400]])
    assert (summary.mean, summary.p10, summary.p50, summary.p90) == (182, 104, 130, 308)
    assert (summary.stdev, summary.MAD, summary.p0, summary.p100) == (
        111.60645142642964,
        30,
        100,
        400,
    )
    assert summary.p99 == pytest.approx(170 + 0.96 * 230)


@given(st.lists(st.lists(st.floats(1e-3, 1e12), min_size=1, max_size=30), min_size=1, max_size=6))
def test_agrees_with_scipy(runs):
    values, summary = np.concatenate(runs), summarize(runs)
    close = {"rel": 1e-9, "abs": 1e-9 * values.max()}
    assert summary.n == len(values)
    assert summary.mean == pytest.approx(stats.tmean(values), **close)
    assert summary.stdev == pytest.approx(np.sqrt(np.mean((values - values.mean()) ** 2)), **close)
    assert summary.cv == pytest.approx(stats.variation(values), abs=1e-9)
    assert pytest.approx(stats.median_abs_deviation(values), **close) == summary.MAD
    for p in (0, 10, 50, 90, 99, 100):
        assert getattr(summary, f"p{p}") == pytest.approx(
            stats.scoreatpercentile(values, p), **close
        )
    if summary.interval:
        assert summary.interval[0] <= summary.p50 <= summary.interval[1]


def test_what_cannot_be_known_is_none():
    assert summarize([[], []]) is None
    assert summarize([[-1, 1]]).cv is None
    assert summarize([[1, 2, 3]]).interval is None


def test_a_tail_needs_ten_samples_beyond_it():
    assert not summarize([range(99)]).supports(90)
    assert summarize([range(100)]).supports(90)
    assert not summarize([range(999)]).supports(99)
    assert summarize([range(1000)]).supports(99)


def test_an_interval_reaches_a_speed_that_many_processes_had():
    """Of 18, the sign test's interval runs from the 5th to the 14th."""
    low, high = summarize([[200.0] * 3] * 11 + [[360.0] * 3] * 7).interval
    assert low < 200 and high == pytest.approx(360)
    assert summarize([[200.0] * 3] * 14 + [[360.0] * 3] * 4).interval[1] < 300
