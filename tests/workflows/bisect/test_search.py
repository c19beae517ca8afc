"""The real search and the real stopping rules, on a simulated machine."""

import itertools

import pytest
from simulation import SimulatedHistory, SimulatedMachine, constant

from torchbench_native.results.details.bisection import Bisection, Commit
from torchbench_native.workflows.bisect.search import Search


def history(levels, broken=(), noise=0.02, **options):
    seeds = itertools.count()

    def machine(*pair):
        models = (constant(200e6 * level) for level in pair)
        return SimulatedMachine(*models, seed=next(seeds), noise=noise, process_noise=noise / 10)

    return SimulatedHistory(levels, machine, broken, **options)


def steps(found):
    return [(int(e.trial.baseline), int(e.trial.commit), e.limit) for e in found.slowdowns]


@pytest.mark.parametrize("culprit", [1, 2, 23, 64])
def test_one_slowdown_among_broken_commits(culprit):
    searched = history([1] * culprit + [1.05] * (65 - culprit), broken=[32, 31])
    found = searched.bisect()
    assert (found.first_slow, sorted(found.skipped)) == (str(culprit), ["31", "32"])
    assert len(found.trials) <= 12
    assert found.slowdowns[0].trial.ratio == pytest.approx(1.05, abs=0.02)


@pytest.mark.parametrize("end", [1, 0.8])
def test_ends_that_are_no_slower_stop_it(end):
    found = history([1, 1.5, end]).bisect()
    assert (found.first_slow, found.slowdowns, len(found.trials)) == (None, [], 1)


def test_several_steps_are_each_named_within_one_error_budget():
    searched = history([1] * 10 + [1.1] * 20 + [1.21] * 20 + [1.33] * 15)
    found = searched.bisect()
    assert steps(found) == [(9, 10, "commit"), (29, 30, "commit"), (49, 50, "commit")]
    assert found.first_slow is None
    assert len(searched.families) > 12 and sum(1 / each for each in searched.families) <= 1


def test_a_creep_blames_no_commit():
    found = history([1.002**number for number in range(65)]).bisect()
    assert (found.first_slow, steps(found)) == (None, [(0, 64, "unconfirmed")])


def test_a_slowdown_beside_broken_commits_is_a_range():
    found = history([1] * 5 + [1.2] * 5, broken=[4, 5]).bisect()
    assert (found.first_slow, steps(found)) == (None, [(3, 6, "skipped")])
    assert found.slowdowns[0].suspects == ["4", "5", "6"]


def test_a_commit_that_stays_unclear_is_measured_again_and_leaves_a_range():
    def machine(*pair):
        noise = 3 if pair[1] == 1.1 else 0.01
        return SimulatedMachine(*(constant(200e6 * level) for level in pair), noise=noise)

    found = SimulatedHistory([1, 1, 1.1, 1.2, 1.2], machine, iterations=12).bisect()
    assert [each.outcome for each in found.trials] == ["slower", "unclear", "unclear"]
    assert (found.first_slow, steps(found)) == (None, [(0, 4, "unclear")])


def test_the_search_ends_where_every_commit_is_slower():
    found = history([1.1**number for number in range(33)], noise=0.005).bisect()
    assert "enough" in {each.limit for each in found.slowdowns}
    assert [commit for each in found.slowdowns for commit in each.suspects] == [
        *map(str, range(1, 33))
    ]


@pytest.mark.parametrize(("tip", "culprit"), [(1.3, "3"), (1.04, "1"), (1, "1")])
def test_a_merge_is_blamed_unless_its_branch_accounts_for_it(tip, culprit):
    parents = {"0": [], "1": ["0", "3"], "2": ["0"], "3": ["2"]}
    start, merge, *branch = (Commit(name, "", "", own) for name, own in parents.items())
    searched = history([1, 1.3, 1, tip])
    searched.branch_of = lambda _merge: [start, *branch]
    Search(searched, found := Bisection("model", "0", "1", commits=[start, merge])).run()
    assert found.first_slow == culprit
