"""`run`, as a command with no flags, on real models: how well it repeats, and its saved results.

The peer is torch's `Timer.blocked_autorange`, in turns with `run`. It measures for as long as the
whole of the last `run` took after its imports. Its processes are forks of one parent, which spares
it most of the variation that malloc causes.
"""

import math
import multiprocessing
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import torch
from torch.utils.benchmark import Timer

from benchmarks.support.common import TOOL, competitor, output_of, ratio, report
from benchmarks.support.real_models import TRIALS, Case, build, cases
from torchbench_native import Result, compare, read

SLOWDOWN = 0.10
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "transformers.modeling_utils"])


@dataclass
class Trial:
    """One run of the command."""

    path: Path
    seconds: float  # from the end of its imports until it exited

    @property
    def result(self) -> Result:
        return read(self.path)


def run(case: Case, label: str, share: float = 0) -> Trial:
    path = case.folder / f"{case}-{label}.json"
    output_of(*TOOL, "run", case.model, *case.flags, f"--arg=share={share}", "-o", path)
    return Trial(path, time.time() - case.imports_ended)


def _timer_median(case: Case, seconds: float) -> float:
    names = {"model": build(case.name, str(case.folder)), "x": case.input()}
    timer = Timer("model(x)", globals=names, num_threads=case.threads or torch.get_num_threads())
    with torch.inference_mode():
        return float(timer.blocked_autorange(min_run_time=seconds).median)


def by_timer(case: Case, seconds: float) -> float:
    with ProcessPoolExecutor(1, _FORKS) as process:
        return process.submit(_timer_median, case, seconds).result()


def difference(figures: Sequence[float]) -> float:
    """How much two runs differ: the median over all pairs of runs."""
    return math.expm1(statistics.median(abs(math.log(a / b)) for a, b in combinations(figures, 2)))


def repeatability(case: Case, trials: list[Trial], timer: list[float]) -> None:
    results = [each.result for each in trials]
    shares = [
        sum(run.batch * sum(run.samples) for run in result.benchmarks[0].series[0].runs)
        / (1e9 * trial.seconds)
        for trial, result in zip(trials, results, strict=True)
    ]
    share, seconds = statistics.median(shares), statistics.median(e.seconds for e in trials)
    told = f"{share:.0%} of {seconds:.1f} s"
    report(f"{case}: time in samples", told, "", None, "75%", share >= 0.75)
    theirs, medians = difference(timer), [each.summary.p50 for each in results]
    over = ratio(medians, [1e9 * each for each in timer])
    report(f"{case}: the median", "", "Timer's in the same turn", over)
    costs = [each.benchmarks[0].metrics.get("relative_cost") for each in results]
    for name, figures, most in (("medians", medians, 1), ("relative costs", costs, 1 / 3)):
        ours = difference([each for each in figures if each])
        missing = figures.count(None)
        told = f"{ours:.1%}; {missing} runs have none" if missing else f"{ours:.1%}"
        met = ours <= most * theirs and not missing
        peer, target = f"Timer: {theirs:.1%}", f"at most {most:.2g}"
        report(f"{case}: two runs' {name} differ", told, peer, ours / theirs, target, met)


def coverage(case: Case, condition: str, trials: list[Trial]) -> None:
    summaries = [each.result.summary for each in trials]
    truth = statistics.median(each.p50 for each in summaries)
    spans = [each.interval or (0, 0) for each in summaries]
    held = sum(low <= truth <= high for low, high in spans)
    width = statistics.median(high - low for low, high in spans) / 2 / truth
    figure = f"{case}, {condition}: intervals that hold the median of all runs"
    told = f"{held} in {len(spans)}, +/-{width:.0%}"
    report(figure, told, "", None, "18 in 20", held >= 0.9 * len(spans))


def saved_results(case: Case, same: list[Trial], slowed: list[Trial]) -> None:
    """Compares saved runs, each with one from half the benchmark's duration away."""
    baselines = same[len(same) // 2 :] + same[: len(same) // 2]
    unchanged, planted = (
        [
            compare(before.path, after.path, fail_if_slower=SLOWDOWN).comparisons[0]
            for before, after in zip(baselines, later, strict=False)
        ]
        for later in (same, slowed)
    )
    outcomes = {
        f"{SLOWDOWN:.0%} is called slower": [each.verdict == "slower" for each in planted],
        f"no change passes a {SLOWDOWN:.0%} gate": [each.gate == "passed" for each in unchanged],
    }
    for figure, own in outcomes.items():
        told, met = f"{sum(own)} in {len(own)}", sum(own) >= 0.9 * len(own)
        report(f"{case}, saved: {figure}", told, "", None, "18 in 20", met)
    wrong = sum(each.verdict in ("faster", "slower") for each in unchanged)
    told, met = f"{wrong} in {len(unchanged)}", wrong <= len(unchanged) / 20
    report(f"{case}, saved: false alarms", told, "", None, "1 in 20", met)


def main(folder: Path) -> None:
    for case in cases(folder):
        same, slowed, timer = [], [], []
        for turn in range(TRIALS):
            same.append(run(case, f"quiet-{turn}"))
            timer.append(by_timer(case, same[-1].seconds))
            slowed.append(run(case, f"slowed-{turn}", SLOWDOWN))
        repeatability(case, same, timer)
        coverage(case, "quiet", same)
        saved_results(case, same, slowed)
        with competitor():
            busy = [run(case, f"busy-{turn}") for turn in range(TRIALS)]
        coverage(case, "busy", busy)
