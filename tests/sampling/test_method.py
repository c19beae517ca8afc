"""The real stopping rules and statistics, on a simulated machine."""

import itertools
import math
import random
import re

import pytest
from simulation import CLOCK_NS, SimulatedMachine, codes, constant

import torchbench_native as tb
from torchbench_native.options import StoppingOptions
from torchbench_native.report import terminal
from torchbench_native.results.comparison import Comparison
from torchbench_native.sampling.rules.elimination import Elimination
from torchbench_native.sampling.turns import shares
from torchbench_native.workflows.common import benchmarks
from torchbench_native.workflows.compare.interleaved import Interleaving
from torchbench_native.workflows.run import measure

MS = 1e6


def runs_of(result, index=0):
    return result.benchmarks[index].series[0].runs


def compared(machine, **options):
    chance = random.Random(machine.random.random())
    return Interleaving(machine, StoppingOptions(**options)).measure(chance)


def test_warm_up_outlasts_the_slow_calls_and_keeps_them():
    machine = SimulatedMachine(lambda calls, _: MS * (1 + 40 * 0.7**calls))
    result = measure(machine, StoppingOptions())
    for run in runs_of(result):
        assert run.warmup[0] == 41 * MS + CLOCK_NS
        assert max(run.samples) < 1.05 * MS
    assert not result.notices
    assert "warm-up: 41.00 ms, 29.00 ms" in terminal.render(result)


def test_a_long_flat_warm_up_is_not_the_steady_time():
    machine = SimulatedMachine(lambda calls, _: MS * (30 if calls < 20 else 5))
    assert measure(machine, StoppingOptions()).summary.p100 == 5 * MS + CLOCK_NS


@pytest.mark.parametrize("ms", [7, 70])
def test_most_of_a_run_goes_to_samples(ms):
    machine = SimulatedMachine(lambda calls, _: MS * (ms + 50 * (calls == 0)), noise=0.03)
    machine.opening_ns = 200 * MS
    runs = runs_of(measure(machine, StoppingOptions()))
    assert sum(sum(run.samples) for run in runs) > 0.8 * machine.now_ns
    assert len(runs) >= 4 and max(len(run.warmup) for run in runs[1:]) <= 2


def test_steady_warm_up_calls_become_samples_and_slow_ones_do_not():
    machine = SimulatedMachine(lambda calls, _: MS * (40 if calls < 12 else 30))
    for run in runs_of(measure(machine, StoppingOptions())):
        assert len(run.warmup) in (12, 13) and max(run.samples) == 30 * MS + CLOCK_NS


def test_processes_with_different_page_faults_are_pointed_out():
    def run(faults_of_process):
        machine = SimulatedMachine(constant(50 * MS))
        machine.page_faults = lambda _handle: faults_of_process(machine.openings)
        return measure(machine, StoppingOptions(processes=4))

    varied = run(lambda number: 4600 * (number % 2))
    assert [set(each) for each in varied.benchmarks[0].metrics["page_faults"]] == [{4600}, {0}] * 2
    assert "from 0 to 4,600 page faults" in " ".join(terminal.notices(varied).split())
    alike = run(lambda _number: 4600)
    assert not codes(alike) and "4,600 page faults/call" in terminal.render(alike)
    assert "page_faults" not in run(lambda _number: -1).benchmarks[0].metrics


def test_the_interval_spans_the_machines_speeds_but_not_the_models_own_spread():
    def bursts(_calls, seconds):
        return 5 * MS * (1.5 if seconds % 1 < 0.2 else 1)

    summary = measure(SimulatedMachine(bursts), StoppingOptions()).summary
    assert summary.p50 == pytest.approx(5 * MS, rel=0.001) and summary.interval[1] > 7 * MS
    for seed in range(5):
        varied = SimulatedMachine(constant(MS), noise=0.3, seed=seed)
        low, high = measure(varied, StoppingOptions()).summary.interval
        assert 0.85 * MS < low < MS < high < 1.15 * MS


@pytest.mark.parametrize("slow_calls", [60, 95, 120, 150])
def test_a_late_speed_up_is_still_warm_up(slow_calls):
    machine = SimulatedMachine(lambda calls, _: MS * (6 if calls < slow_calls else 3))
    assert measure(machine, StoppingOptions()).summary.p100 == 3 * MS + CLOCK_NS


def test_an_interrupted_run_does_not_count_its_warm_up():
    def model(calls, seconds):
        if seconds > 2.4:
            raise KeyboardInterrupt
        return MS * (60 if calls < 25 else 30)

    with pytest.raises(KeyboardInterrupt) as interrupted:
        measure(SimulatedMachine(model), StoppingOptions())
    assert interrupted.value.result.summary.p100 == 30 * MS + CLOCK_NS


@pytest.mark.parametrize(("load_ms", "max_time"), [(200, 2), (200, 4), (200, 5), (1000, 10)])
def test_a_time_limit_is_shared_among_enough_processes(load_ms, max_time):
    machine = SimulatedMachine(constant(30 * MS), noise=0.05)
    machine.opening_ns = load_ms * MS
    assert (
        measure(machine, StoppingOptions(max_time=max_time)).summary.interval_scope == "processes"
    )
    assert machine.seconds() - load_ms / 1000 < 1.1 * max_time


def test_many_processes_share_the_usual_time():
    machine = SimulatedMachine(constant(30 * MS))
    machine.opening_ns = 300 * MS
    measure(machine, StoppingOptions(processes=20))
    assert machine.seconds() - 20 * 0.33 < 14


def test_a_steady_slow_model_is_not_unsettled():
    machine = SimulatedMachine(constant(3000 * MS), noise=0.03)
    assert "unsettled" not in codes(measure(machine, StoppingOptions()))


def test_a_model_that_never_settles():
    machine = SimulatedMachine(lambda calls, _: MS * (1 + calls / 10), new_processes=False)
    assert {"unsettled", "drift"} <= codes(measure(machine, StoppingOptions()))


@pytest.mark.parametrize("new_processes", [False, True])
@pytest.mark.parametrize(("iterations", "warmup"), [(0, 0), (1, 0), (23, 3), (9000, 5000)])
def test_counts_are_obeyed_exactly(iterations, warmup, new_processes):
    machine = SimulatedMachine(constant(50), new_processes=new_processes)
    runs = runs_of(measure(machine, StoppingOptions(iterations, warmup)))
    assert sum(len(run.samples) for run in runs) == iterations
    assert all((len(run.warmup), run.batch) == (warmup, 1) for run in runs)


def test_only_calls_too_short_for_the_clock_are_batched():
    short, long = (
        measure(SimulatedMachine(constant(ns), new_processes=False), StoppingOptions())
        for ns in (10, 5000)
    )
    assert short.summary.p50 == pytest.approx(10, rel=0.005)
    assert runs_of(long)[0].batch == 1
    assert "near_clock_limit" in codes(measure(SimulatedMachine(constant(10)), StoppingOptions(20)))


def test_stops_on_precision_or_else_on_time():
    quiet, noisy = (SimulatedMachine(constant(MS), process_noise=noise) for noise in (0.001, 0.2))
    assert measure(quiet, StoppingOptions(max_time=30)).summary.sampling_error <= 0.01
    assert measure(noisy, StoppingOptions(max_time=30)).summary.sampling_error > 0.01
    assert quiet.seconds() < 10 and 28 < noisy.seconds() <= 30.1


def test_a_slow_model_still_gets_its_processes_unless_time_is_capped():
    patient = measure(SimulatedMachine(constant(500 * MS)), StoppingOptions())
    assert patient.summary.interval_scope == "processes"
    machine = SimulatedMachine(constant(500 * MS))
    assert "few_processes" in codes(measure(machine, StoppingOptions(max_time=3)))
    assert machine.seconds() < 4.1


def test_intervals_hold_the_true_median_under_the_stopping_rule():
    """The samples' own error is judged, since what is added for drift would hide a miss."""
    machines = [
        SimulatedMachine(constant(3 * MS), seed=s, noise=0.05, process_noise=0.02)
        for s in range(60)
    ]
    summaries = [
        measure(machine, StoppingOptions(max_time=30, precision=0.02)).summary
        for machine in machines
    ]
    misses = [abs(each.p50 / (3 * MS) - 1) / each.sampling_error for each in summaries]
    assert sum(machine.seconds() < 29 for machine in machines) > 50  # on looking at the interval
    assert sum(miss <= 1 for miss in misses) >= 57
    assert max(misses) > 0.5  # an interval twice as wide as it need be would hold them all too


def test_notices_about_the_machine(monkeypatch):
    facts = benchmarks.machine() | {"cores": 8, "cgroup_cpu_quota": 2.5}
    monkeypatch.setattr(benchmarks, "machine", lambda: facts)
    machine = SimulatedMachine(lambda calls, _: MS * (1 + (calls % 3 == 0)))
    machine.other_cores, machine.threads = 3, 8
    result = measure(machine, StoppingOptions(warmup=3))
    assert codes(result) == {"busy_machine", "too_many_threads"}
    assert "--threads 2" in terminal.notices(result)
    # Two speeds are worth a notice only if a busy machine does not explain them.
    quiet = SimulatedMachine(machine.models[0])
    assert codes(measure(quiet, StoppingOptions(warmup=3))) == {"two_modes"}


def test_a_fixed_count_is_shared_out_in_whole_cycles_of_shapes():
    assert shares(20, 5, cycle=3) == [6, 3, 3, 3, 5]
    assert shares(2, 5, cycle=3) == [2]


def wandering(ns):
    """On a machine whose speed swings by 30% every few seconds."""
    return lambda _, seconds: ns * (1 + 0.3 * math.sin(2 * seconds))


def verdicts(*times, trials, **noise):
    machines = (
        SimulatedMachine(*map(wandering, times), seed=seed, **noise) for seed in range(trials)
    )
    return [[each.verdict for each in compared(machine).comparisons] for machine in machines]


def test_a_model_against_itself_raises_no_alarm():
    found = verdicts(MS, MS, MS, MS, trials=30, noise=0.01, process_noise=0.003)
    assert not {"faster", "slower"} & set(itertools.chain(*found))
    assert found.count(["equivalent"] * 3) >= 25


def test_page_faults_that_differ_by_process_raise_no_alarm():
    def run(seed, slowdown=1):
        """Each instance takes 0, 4,600 or 9,200 page faults of 2 us per step, for good."""

        def faults(side):
            return 4600 * random.Random(f"{seed} {machine.openings} {side}").randrange(3)

        def step(side, ms):
            return lambda *_: ms * MS + 2000 * faults(side)

        machine = SimulatedMachine(step(0, 150), step(1, 150 * slowdown), noise=0.03, seed=seed)
        machine.page_faults, machine.opening_ns = faults, 1000 * MS
        return compared(machine).comparisons[0].verdict

    assert sum(run(seed) in ("faster", "slower") for seed in range(200)) <= 10
    assert sum(run(seed, 1.12) == "slower" for seed in range(20)) >= 18


def test_a_planted_slowdown_is_found():
    assert verdicts(MS, 1.03 * MS, trials=40, noise=0.05, process_noise=0.003) == [["slower"]] * 40


def test_most_of_the_budget_goes_to_samples_unless_the_answer_is_obvious():
    def run(slowdown):
        machine = SimulatedMachine(constant(MS), constant(slowdown * MS), noise=0.3)
        result = compared(machine, warmup=2)
        timed = sum(sum(each.headline.samples) for each in result.benchmarks)
        return timed / machine.now_ns, machine.seconds()

    assert run(1.02)[0] > 0.8
    assert run(3)[1] < 2


def test_it_goes_on_while_a_verdict_is_within_reach_and_shows_the_interval():
    def machine():
        return SimulatedMachine(constant(40 * MS), constant(1.03 * 40 * MS), noise=0.06, seed=2)

    shown = []
    (capped,) = compared(machine(), max_time=10).comparisons
    (free,) = compared(machine(), progress=lambda _, status: shown.append(status)).comparisons
    assert (capped.verdict, free.verdict) == ("inconclusive", "slower")
    assert capped.seconds < 10.5 < free.seconds < 61
    bounds = [re.findall(r"[\d.]+", each)[1:] for each in shown if "to" in each]
    first, last = (float(high) - float(low) for low, high in (bounds[0], bounds[-1]))
    assert last < first


def test_a_difference_that_may_lie_within_the_margin_is_still_named():
    found = Comparison("A", "B", "forward", 1.026, (1.004, 1.048), "inconclusive")
    assert found.sentence("B").startswith("B is slower, by 0.4% to 4.8%")


def test_the_verdict_in_words():
    result = compared(SimulatedMachine(constant(1.42 * MS), constant(MS), noise=0.01))
    comparison = result.comparisons[0]
    assert comparison.interval[0] < 1 / 1.42 < comparison.interval[1]
    assert "B is 1.42x faster (95% CI: 1.4" in terminal.render(result)


def test_inconclusive_says_what_would_settle_it():
    def machine():
        return SimulatedMachine(constant(MS), constant(1.05 * MS), process_noise=0.04, seed=4)

    comparison = compared(machine(), max_time=1).comparisons[0]
    assert comparison.verdict == "inconclusive"
    seconds = int(comparison.advice.split()[2].rstrip(",."))
    assert compared(machine(), max_time=seconds * 4).comparisons[0].verdict == "slower"


def test_a_large_difference_gets_its_verdict_however_short_the_time():
    def run(slowdown, seed):
        models = constant(300 * MS), constant(slowdown * 300 * MS)
        return compared(
            SimulatedMachine(*models, noise=0.2, process_noise=0.2, seed=seed), max_time=1
        )

    slower = [run(4.67, seed) for seed in range(40)]
    assert {each.comparisons[0].verdict for each in slower} == {"slower"}
    assert all("took_longer" in codes(each) for each in slower)
    alarms = [run(1, seed).comparisons[0].verdict in ("faster", "slower") for seed in range(400)]
    assert sum(alarms) <= 0.05 * len(alarms)


def test_the_first_round_keeps_the_executors_order():
    for seed in range(8):
        machine = SimulatedMachine(*map(constant, (MS, MS, MS)), new_processes=False)
        Interleaving(machine, StoppingOptions(iterations=2, warmup=0)).measure(random.Random(seed))
        assert machine.turns[:3] == [0, 1, 2]


def test_rounds_are_in_random_but_balanced_order():
    machine = SimulatedMachine(constant(MS), constant(MS), new_processes=False)
    result = compared(machine, iterations=120, warmup=0)
    firsts = machine.turns[::2]
    assert [len(runs_of(result, side)[0].samples) for side in (0, 1)] == [120, 120]
    assert firsts.count(0) == 60 and len(set(firsts[::2])) == 2


@pytest.mark.parametrize(("slowdown", "gate"), [(1.2, "failed"), (1.03, "passed"), (0.5, "passed")])
def test_gate(slowdown, gate):
    machine = SimulatedMachine(constant(MS), constant(slowdown * MS), noise=0.02)
    assert compared(machine, fail_if_slower=0.05).comparisons[0].gate == gate


def test_a_wide_margin_does_not_loosen_the_gate():
    machine = SimulatedMachine(constant(MS), constant(1.1 * MS), noise=0.01)
    comparison = compared(machine, fail_if_slower=0.02, margin=0.2).comparisons[0]
    assert (comparison.verdict, comparison.gate) == ("equivalent", "failed")


def test_a_cost_that_the_median_hides_is_pointed_out():
    spiky = SimulatedMachine(constant(MS), lambda calls, _: MS * (9 if calls % 4 == 3 else 1))
    result = compared(spiky, fail_if_slower=0.05)
    (found,) = result.comparisons
    assert (found.verdict, found.statistic, found.gate) == ("slower", "total", "failed")
    assert (found.ratio, found.other_ratio) == pytest.approx((3, 1), rel=0.03)
    assert "slower in total time" in terminal.render(result)
    assert "a typical call takes 1.000x" in terminal.render(result)
    assert not codes(
        compared(SimulatedMachine(constant(MS), constant(2 * MS), noise=0.1, seed=1), warmup=2)
    )


def test_a_calm_run_still_allows_for_the_next_one():
    summary = measure(SimulatedMachine(constant(MS)), StoppingOptions()).summary
    assert summary.sampling_error == pytest.approx(0, abs=1e-9)
    assert summary.interval == pytest.approx((summary.p50 / 1.03, summary.p50 * 1.03))


@pytest.mark.parametrize(
    ("ratio", "new_processes", "doubted"),
    [(1.02, False, True), (1.02, True, False), (1.2, False, False)],
)
def test_a_small_verdict_on_single_instances_is_doubted(ratio, new_processes, doubted):
    machine = SimulatedMachine(
        constant(MS), constant(ratio * MS), noise=0.001, new_processes=new_processes
    )
    result = compared(machine)
    assert result.comparisons[0].verdict == "slower"
    assert ("one_instance" in codes(result)) == doubted


@pytest.mark.parametrize(("ms", "chance", "times"), [(30, 0.05, 11), (100, 0.1, 6), (30, 0.1, 3)])
def test_random_stalls_pass_no_gate_once_they_are_seen(ms, chance, times):
    for seed in range(6):
        draw = random.Random(seed).random
        machine = SimulatedMachine(
            constant(ms * MS),
            lambda *_, draw=draw: ms * MS * (times if draw() < chance else 1),
            noise=0.01,
            seed=seed,
        )
        result = compared(machine, fail_if_slower=0.05)
        (found,), (before, after) = result.comparisons, result.benchmarks
        if after.headline.summary.mean > 1.11 * before.headline.summary.mean:
            assert found.gate != "passed" and found.verdict != "equivalent"
        assert found.gate != "failed" or found.verdict == "slower"


def test_a_long_flat_warm_up_decides_no_comparison_and_no_slow_run():
    def slow_start(slow, fast):
        return lambda calls, _: MS * (slow if calls < 20 else fast)

    machine = SimulatedMachine(constant(5 * MS), slow_start(30, 5), noise=0.001)
    assert compared(machine).comparisons[0].verdict == "equivalent"
    slow = measure(SimulatedMachine(slow_start(100, 20)), StoppingOptions())
    assert slow.summary.p100 == 20 * MS + CLOCK_NS


def test_saved_results_are_judged_by_total_time_too():
    models = constant(MS), lambda calls, _: MS * (9 if calls % 4 == 3 else 1)
    saved = [measure(SimulatedMachine(each, noise=0.01), StoppingOptions()) for each in models]
    (found,) = tb.compare(*saved, fail_if_slower=0.1).comparisons
    assert (found.verdict, found.statistic, found.gate) == ("slower", "total", "failed")
    assert (found.ratio, found.other_ratio) == pytest.approx((3, 1), rel=0.05)


def test_clear_losers_are_dropped_and_the_contenders_get_the_time():
    times = [20e6, 10e6, 10.2e6, 40e6, 5e6]  # the last may not win
    machine = SimulatedMachine(*map(constant, times), noise=0.05, new_processes=False)
    options = StoppingOptions(margin=0.05)
    result = Interleaving(machine, options, Elimination(options, [0, 1, 2, 3])).measure()
    original, first, second, slow, unfit = (machine.turns.count(model) for model in range(5))
    assert min(original, first, second) > 2 * max(slow, unfit)
    ratios = [each.ratio for each in result.comparisons]
    assert ratios == pytest.approx([each / times[0] for each in times[1:]], rel=0.05)
