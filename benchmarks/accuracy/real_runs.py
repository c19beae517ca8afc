"""`run`, as a command with no flags, on real models: how well it repeats, and its saved results.

The peer is torch's `Timer.blocked_autorange`, in turns with `run`. It measures for as long as the
whole of the last `run` took after its imports. Each time it gets a new interpreter, as a user's
would. Forks of one parent share its heap, which can spare them all of a model's page faults.

The saved results stay in build/real_runs.
"""

import math
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations, product
from pathlib import Path

import torch

from benchmarks.support.common import ROOT, TOOL, in_rotation, output_of, ratio, report, report_rate
from benchmarks.support.real_models import Case, cases
from torchbench_native import Result, compare, read

SLOWDOWN, SLOWED_RUNS = 0.10, 2
SAVED = ROOT / "build/real_runs"
_TIMER = """
import os, torch
from torch.utils.benchmark import Timer
from benchmarks.support.real_models import build
model, x = build({case.name!r}, {folder!r}), torch.load({given!r})
timer = Timer("model(x)", globals=globals(), num_threads=torch.get_num_threads())
with torch.inference_mode():
    print(timer.blocked_autorange(min_run_time={seconds}).median, flush=True)
os._exit(0)
"""


@dataclass
class Trial:
    """One run of the command."""

    path: Path
    seconds: float  # from the end of its imports until it exited

    @property
    def result(self) -> Result:
        return read(self.path)


def run(case: Case, label: str, share: float = 0) -> Trial:
    path = SAVED / f"{case}-{label}.json"
    output_of(*TOOL, "run", case.model, *case.flags, f"--arg=share={share}", "-o", path)
    return Trial(path, time.time() - case.imports_ended)


def by_timer(case: Case, seconds: float) -> float:
    torch.save(case.input(), given := str(case.folder / "input.pt"))
    code = _TIMER.format(case=case, folder=str(case.folder), given=given, seconds=seconds)
    return float(output_of(sys.executable, "-c", code))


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
    peer, met = "Timer's in the same turn", abs(over - 1) <= 0.05
    report(f"{case}: the median", "", peer, over, "within 5%", met)
    costs = [each.benchmarks[0].metrics.get("relative_cost") for each in results]
    for name, figures, most in (("medians", medians, 1), ("relative costs", costs, 1 / 3)):
        ours = difference([each for each in figures if each])
        missing = figures.count(None)
        told = f"{ours:.1%}; {missing} runs have none" if missing else f"{ours:.1%}"
        met = ours <= most * theirs and not missing
        peer, target = f"Timer: {theirs:.1%}", f"at most {most:.2g}"
        report(f"{case}: two runs' {name} differ", told, peer, ours / theirs, target, met)


def coverage(runs: Sequence[Sequence[Trial]]) -> None:
    held, widths = [], []
    for own in runs:
        summaries = [each.result.summary for each in own]
        for each in summaries:
            truth = statistics.median(other.p50 for other in summaries if other is not each)
            low, high = each.interval or (0, 0)
            held.append(low <= truth <= high)
            widths.append((high - low) / 2 / truth)
    note = f"typically +/-{statistics.median(widths):.0%}"
    report_rate("the interval holds the median of the other runs", held, note, at_least=(18, 20))


def saved_results(same: Sequence[Sequence[Trial]], slowed: Sequence[Sequence[Trial]]) -> None:
    """Compares every pair of a model's saved runs, so the outcomes are not independent."""
    unchanged, planted = (
        [compare(a.path, b.path, fail_if_slower=SLOWDOWN).comparisons[0] for a, b in chain(*pairs)]
        for pairs in ([combinations(own, 2) for own in same], map(product, same, slowed))
    )
    found = [each.verdict == "slower" for each in planted]
    report_rate(f"saved: {SLOWDOWN:.0%} is called slower", found, at_least=(18, 20))
    passed = [each.gate == "passed" for each in unchanged]
    report_rate(f"saved: no change passes a {SLOWDOWN:.0%} gate", passed, at_least=(18, 20))
    wrong = [each.verdict in ("faster", "slower") for each in unchanged]
    report_rate("saved: false alarms", wrong, at_most=(1, 20))


def main(folder: Path) -> None:
    SAVED.mkdir(exist_ok=True)
    every = cases(folder)
    same, slowed, timer = ({case: [] for case in every} for _ in range(3))
    # The models take turns, so that the runs of each are minutes apart.
    for turn, case in enumerate(in_rotation(every)):
        same[case].append(run(case, f"same-{turn}"))
        timer[case].append(by_timer(case, same[case][-1].seconds))
        if len(slowed[case]) < SLOWED_RUNS:
            slowed[case].append(run(case, f"slowed-{turn}", SLOWDOWN))
    for case in every:
        repeatability(case, same[case], timer[case])
    coverage([*same.values()])
    saved_results([*same.values()], [*slowed.values()])
