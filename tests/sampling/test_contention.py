"""A comparison on cores that other work is using."""

import random

import pytest
from simulation import SimulatedMachine, codes

from torchbench_native import system
from torchbench_native.options import StoppingOptions
from torchbench_native.spec import make_spec
from torchbench_native.workflows import run
from torchbench_native.workflows.compare import interleaved, points
from torchbench_native.workflows.suite import sweep

MS = 1e6


@pytest.fixture
def compare(monkeypatch):
    """Compares models 10% apart on 8 cores. They stall if their threads do not all get a core."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(system, "usable_cpus", lambda: set(range(8)))

    def run(taken, always_stalls=False, threads=None, **options):
        def machine_for(specs, *_):
            own, draw = specs[0].process.threads or 8, random.Random(0).uniform
            stalls = always_stalls or own + taken > 8
            models = (lambda *_, ms=ms: ms * MS * (draw(1, 10) if stalls else 1) for ms in (30, 33))
            machine = SimulatedMachine(*models, noise=0.01)
            machine.threads, machine.other_cores = own, taken
            return machine

        monkeypatch.setattr(interleaved, "executor_for", machine_for)
        specs = [make_spec(print, name).changed(threads=threads) for name in "AB"]
        return interleaved.compare(specs, StoppingOptions(**options))

    return run


@pytest.mark.parametrize(("taken", "threads"), [(0.8, 4), (5.5, 2), (8, 1)])
def test_stalled_models_are_compared_on_the_free_cores(compare, taken, threads):
    result = compare(taken)
    assert [each.settings["threads"] for each in result.benchmarks] == [threads] * 2
    assert "fewer_threads" in codes(result)


@pytest.mark.parametrize("seconds", [1, 2])
def test_a_short_comparison_starts_again_too(compare, seconds):
    result = compare(0.8, max_time=seconds)
    assert [each.settings["threads"] for each in result.benchmarks] == [4, 4]


def test_a_sweep_of_one_model_is_ranked_on_the_free_cores(compare, monkeypatch):
    compare(5.5)
    monkeypatch.setattr(run, "executor_for", lambda own, *_, **__: machine(own[0]))

    def machine(spec):
        threads, ms = spec.process.threads or 8, 30 if "float32" in spec.name else 20
        found = SimulatedMachine(lambda *_: (400 - ms if threads > 2 else 50 - ms) * MS, noise=0.01)
        found.threads, found.other_cores, found.specs = threads, 5.5, [spec]
        return found

    cases = [({"dtype": each}, make_spec(print, "A")) for each in ("float32", "float64")]
    result = sweep.run_sweep(cases, StoppingOptions(), None, None, lambda _line: None)
    assert [each.settings["threads"] for each in result.benchmarks] == [2, 2]
    assert "fewer_threads" in codes(result) and result.benchmarks[0].case.sweep.place == "best"


def test_every_point_of_a_sweep_gets_the_same_threads(compare, monkeypatch):
    compare(0)
    calm = interleaved.executor_for
    compare(5.5)
    busy = interleaved.executor_for
    monkeypatch.setattr(
        interleaved,
        "executor_for",
        lambda own, *_: (busy if "size 2" in own[0].name else calm)(own),
    )
    groups = [({"size": size}, [make_spec(print, name) for name in "AB"]) for size in (1, 2)]
    result = points.compare_each(groups, StoppingOptions(), None, False, False)
    assert [each.settings["threads"] for each in result.benchmarks] == [2] * 4
    assert "fewer_threads" in codes(result)


def test_that_gives_the_verdict(compare):
    (found,) = compare(0.8).comparisons
    assert found.verdict == "slower" and found.ratio == pytest.approx(1.1, abs=0.01)


@pytest.mark.parametrize(
    "how", [{"taken": 0, "always_stalls": True}, {"threads": 8}, {"iterations": 100}]
)
def test_threads_stay_on_a_quiet_machine_or_when_the_user_fixed_the_work(compare, how):
    result = compare(**{"taken": 0.8, **how})
    assert result.benchmarks[0].settings["threads"] == 8 and "fewer_threads" not in codes(result)
