"""Results that were measured apart, on a simulated machine whose speed changes."""

import math
from itertools import pairwise

import pytest
from simulation import SimulatedMachine, codes

import torchbench_native as tb
from torchbench_native import system
from torchbench_native.options import StoppingOptions
from torchbench_native.report import terminal
from torchbench_native.results import combined
from torchbench_native.results.history import histories_in
from torchbench_native.workflows.run import measure

MS = 1e6


def saved(ms, slowness=1.0, follows=True, seed=0, sensitivity=1, swing=0.08, **how):
    """The machine is `slowness` times slower than usual, and swings round that."""

    def machine_now(seconds):
        return slowness * (1 + swing * math.sin(2 * seconds + seed))

    def model(_calls, seconds):
        return ms * MS * (machine_now(seconds) ** sensitivity if follows else 1)

    machine = SimulatedMachine(model, noise=0.01, seed=seed, **how)
    machine.reference = lambda _calls, seconds: 0.3 * MS * machine_now(seconds)
    return measure(machine, StoppingOptions())


def judged(before, after):
    result = tb.compare(before, after, fail_if_slower=0.1)
    return result.comparisons[0], result


@pytest.mark.parametrize("ms", [0.5, 5, 40])
def test_it_runs_between_short_blocks_and_takes_little_of_the_time(ms):
    machine = SimulatedMachine(lambda *_: ms * MS)
    reference = measure(machine, StoppingOptions()).benchmarks[0].reference
    assert 0.02 < machine.reference_ns / machine.now_ns < 0.06
    # The last reading of a process comes whenever the process ends.
    gaps = [b - a for each in reference.after for a, b in pairwise(sorted(set(each))[:-1])]
    if ms < 2:  # calls on cold caches must not reach the 99th percentile
        assert min(gaps) > 100
    else:
        assert max(gaps) * ms <= 60


def test_the_relative_cost_repeats_where_the_median_does_not():
    results = [saved(45, slowness, seed=seed) for seed, slowness in enumerate((1, 1.3, 1.8))]
    assert results[2].summary.p50 > 1.6 * results[0].summary.p50
    costs = [each.benchmarks[0].metrics["relative_cost"] for each in results]
    assert costs == pytest.approx([45 / 0.3] * 3, rel=0.01)
    assert "relative cost" in terminal.render(results[0])


def test_one_process_is_corrected_too():
    before, after = (saved(40, each, new_processes=False) for each in (1, 1.2))
    found, _ = judged(before, after)
    assert found.by_reference and found.ratio == pytest.approx(1, abs=0.01)


def test_one_process_allows_for_the_next_one_differing():
    results = [saved(40, seed=n, new_processes=False, process_noise=0.03) for n in range(40)]
    verdicts = [judged(*pair)[0].verdict for pair in zip(results[::2], results[1::2], strict=True)]
    assert verdicts.count("faster") + verdicts.count("slower") <= 1


def test_a_slower_machine_is_not_a_slower_model():
    before, after = saved(40), saved(40, slowness=1.2, seed=1)
    found, _ = judged(before, after)
    assert after.summary.p50 > 1.08 * before.summary.p50  # times stay as measured
    assert found.by_reference and found.gate == "passed"
    assert found.ratio == pytest.approx(1, abs=0.01)


def test_a_faster_machine_does_not_hide_a_slower_model():
    found, _ = judged(saved(40), saved(44, slowness=0.9, seed=1))
    assert found.verdict == "slower" and found.ratio == pytest.approx(1.1, abs=0.01)


def test_a_model_that_suffers_more_than_the_reference_is_not_slower():
    before, after = (saved(20, each, sensitivity=1.4, swing=0.25) for each in (1, 1.5))
    found, _ = judged(before, after)
    assert after.summary.p50 > 1.5 * before.summary.p50
    assert found.ratio == pytest.approx(1, abs=0.025) and found.verdict != "slower"


def test_several_threads_on_a_disturbed_machine_get_a_wider_interval():
    def radius(swing, cores):
        pair = [saved(20, swing=swing, seed=seed) for seed in (0, 1)]
        for each in pair:
            each.benchmarks[0].reference.threads = cores
        found, _ = judged(*pair)
        return found.interval[1] / found.ratio - 1

    assert radius(0.3, cores=2) > 2 * radius(0.3, cores=1)
    assert radius(0, cores=2) < 0.03


def test_results_whose_threads_were_starved_decide_nothing(monkeypatch):
    monkeypatch.setattr(system, "usable_cpus", lambda: {0, 1})
    machines = [SimulatedMachine(lambda *_: 430 * MS, noise=0.01) for _ in range(2)]
    for each in machines:
        each.threads, each.other_cores = 2, 1
    pair = [measure(each, StoppingOptions()) for each in machines]
    found, result = judged(*pair)
    assert (found.gate, found.interval) == ("undecided", None) and "busy_machine" in codes(result)
    assert "relative_cost" not in pair[0].benchmarks[0].metrics


def test_it_survives_a_file(tmp_path):
    tb.write(result := saved(40), tmp_path / "a.json")
    assert tb.read(tmp_path / "a.json").benchmarks[0].reference == result.benchmarks[0].reference


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda result: result.environment.update(cpu="another"), "the CPUs differ"),
        (lambda result: setattr(result.benchmarks[0], "reference", None), "not timed"),
        (lambda result: setattr(result.benchmarks[0].reference, "name", "2"), "its version"),
        (lambda result: result.benchmarks[0].settings.update(device="cuda:0"), "accelerator"),
        (lambda result: result.benchmarks[0].metrics.update(cores_busy=4), "on several"),
        (lambda result: result.benchmarks[0].metrics.update(cores_busy=0.1), "does not correlate"),
    ],
)
def test_where_it_cannot_apply_the_times_are_compared_and_that_is_said(spoil, reason):
    before, after = saved(40), saved(80)
    spoil(after)
    found, result = judged(before, after)
    assert not found.by_reference and found.ratio == after.summary.p50 / before.summary.p50
    assert reason in next(each.message for each in result.notices if each.code == "no_reference")


def test_a_model_that_ignores_the_machine_is_not_corrected():
    found, result = judged(saved(40, follows=False), saved(40, 1.3, follows=False, seed=1))
    assert "no_reference" in codes(result) and found.ratio == pytest.approx(1, abs=0.01)


def test_a_history_steps_with_the_model_and_not_with_the_machine():
    nights = [(40, 1), (40, 1), (40, 1.4), (40, 1.4), (40, 1.4), (50, 1.4), (50, 1), (50, 1)]
    results = [(str(n), saved(*night, seed=n)) for n, night in enumerate(nights)]
    (history,) = histories_in(combined.combine(results))
    steps = {point.label: point.step for point in history.points if point.step}
    assert history.by_reference and steps == {"5": pytest.approx(1.25, abs=0.02)}
