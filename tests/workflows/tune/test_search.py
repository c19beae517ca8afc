"""The search, on made-up times."""

import contextlib
import math
import time
from types import SimpleNamespace

import pytest

from torchbench_native import UsageError
from torchbench_native.models.changes import Traits
from torchbench_native.stats.ratios import Ratio
from torchbench_native.tuning.step import Recipe, Step
from torchbench_native.workflows.tune import search

STEPS = [Step("layout"), Step("int8", suits_compiling=True), Step("compile", compiles=True)]


@pytest.fixture
def searched(monkeypatch):
    def run(times, seconds=1000, wrong=None):
        def start(recipe):
            sampler = SimpleNamespace(cycle=1, blocks=[SimpleNamespace(columns={"elapsed": [1]})])
            spec = SimpleNamespace(name=str(recipe))
            return search.Trial(recipe, spec, sampler, Traits(), 0.1, contextlib.ExitStack())

        def screen(best, rival, _slowdown):
            return Ratio(math.log(times(rival.recipe.names) / times(best.recipe.names)), 0.01)

        def check(recipe, held_out):
            if wrong in recipe.names:
                raise UsageError("Its outputs differ.")

        monkeypatch.setattr(search, "screen", screen)
        trials = SimpleNamespace(start=start, timeout=None, spec_for=lambda e: start(e).spec)
        found = search.Search(trials, start(Recipe()), check, time.monotonic() + seconds, print)
        found.run(STEPS, [])
        return found

    return run


def interacting(names):
    """int8 loses until it is compiled, and the compiler chooses its own layout."""
    if "compile" in names:
        return 30 if "int8" in names else 60
    return 100 * (0.8 if "layout" in names else 1) * (2 if "int8" in names else 1)


def test_it_finds_a_combination_and_drops_what_that_makes_needless(searched):
    found = searched(interacting)
    assert found.best.recipe.names == {"int8", "compile"}
    assert found.speed_up == pytest.approx(100 / 30)
    assert "no difference once" in found.reasons["layout"]


def test_a_fast_step_that_is_wrong_is_not_kept(searched):
    assert searched(interacting, wrong="int8").best.recipe.names == {"compile"}


def test_a_short_time_goes_to_the_cheap_steps(searched):
    found = searched(interacting, seconds=30)
    assert found.best.recipe.names == {"layout"} and "no time left" in found.reasons["compile"]


def test_a_gain_within_the_noise_is_no_gain(searched):
    assert not searched(lambda names: 100 * 0.99 ** len(names)).best.recipe
