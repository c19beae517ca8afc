"""`compare`, as a command with no flags, on real models: its sharpness, power and false alarms."""

import math
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from scipy import stats

from benchmarks.support import replay
from benchmarks.support.common import CONDITIONS, report, tool_json, wall
from benchmarks.support.real_models import TRIALS, Case, build, cases

PLANTED = {"quiet": 0.03, "busy": 0.10}
WITHIN_SECONDS, REPLAYS = 20, 100
_DEFAULT_THREADS = torch.get_num_threads()


@dataclass
class Trial:
    """One run of the command."""

    document: Any
    wall: float

    @property
    def comparison(self) -> Any:
        return self.document["comparisons"][0]

    @property
    def half_width(self) -> float:
        low, high = self.comparison["interval"] or (1, math.inf)
        return math.log(high / low) / 2

    @property
    def share_in_calls(self) -> float:
        series = (each["series"][0] for each in self.document["benchmarks"])
        timed = sum(sum(run["samples"]) * run["batch"] for e in series for run in e["runs"])
        return float(timed / 1e9 / self.comparison["seconds"])


def trial(case: Case, share: float) -> Trial:
    began = time.perf_counter()
    document = tool_json("compare", case.model, f"{case.model}@arg=share={share}", *case.flags)
    done = Trial(document, time.perf_counter() - began)
    facts = done.comparison
    print(
        f"  {case} +{share:.0%}: {facts['verdict']}, {facts['ratio']:.3f} +/-{done.half_width:.1%},"
        f" {facts['replicates']} processes, {facts['seconds']:.1f} of {done.wall:.1f} s",
        flush=True,
    )
    return done


def bare_half_width(case: Case, seconds: float) -> float:
    """Two live instances take turns. This is the t interval of the rounds' log ratios."""
    torch.set_num_threads(case.threads or _DEFAULT_THREADS)
    pair, x = [build(case.name, str(case.folder)) for _ in range(2)], case.input()

    def log_time(side: int) -> float:
        began = time.perf_counter()
        pair[side](x)
        return math.log(time.perf_counter() - began)

    logs: list[float] = []
    with torch.inference_mode():
        for side in (0, 1) * 3:
            log_time(side)
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            took = {side: log_time(side) for side in ((0, 1) if len(logs) % 2 else (1, 0))}
            logs.append(took[1] - took[0])
    return float(stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs))


def import_seconds(case: Case) -> float:
    code = f"import os, torch; {case.imports or 'pass'}; os._exit(0)"
    return wall(sys.executable, "-c", code)()


def power(case: Case, condition: str) -> None:
    importing, trials, widths = import_seconds(case), [], []
    for _ in range(TRIALS):
        trials.append(done := trial(case, PLANTED[condition]))
        if condition == "quiet":
            widths.append((done.half_width, bare_half_width(case, done.comparison["seconds"])))
    slower = [each.wall - importing for each in trials if each.comparison["verdict"] == "slower"]
    found = sum(seconds <= WITHIN_SECONDS for seconds in slower)
    figure = f"{case}, {condition}: {PLANTED[condition]:.0%} found within {WITHIN_SECONDS} s"
    result = f"{found} in {TRIALS}; {len(slower)} at any time"
    report(figure, result, "", None, "18 in 20", found >= 0.9 * TRIALS)
    if widths:
        ours, bare = (f"{statistics.median(side):.2%}" for side in zip(*widths, strict=True))
        over = statistics.median(a / b for a, b in widths)
        report(f"{case}: half-width", ours, f"bare loop: {bare}", over, "at most 1.5", over <= 1.5)
        share = statistics.median(each.share_in_calls for each in trials)
        report(f"{case}: budget in timed calls", f"{share:.0%}", "", None, "80%", share >= 0.8)


def false_alarms(case: Case, condition: str) -> list[Trial]:
    trials = [trial(case, 0) for _ in range(TRIALS)]
    wrong = sum(each.comparison["verdict"] in ("faster", "slower") for each in trials)
    figure = f"{case}, {condition}: false alarms, live"
    report(figure, f"{wrong} in {TRIALS}", "", None, "1 in 40", wrong <= TRIALS / 40)
    return trials


def replayed(case: Case, condition: str, trials: list[Trial]) -> None:
    found = replay.verdicts([each.document for each in trials], REPLAYS)
    wrong = found.count("faster") + found.count("slower")
    figure = f"{case}, {condition}: false alarms, replayed"
    report(figure, f"{wrong} in {REPLAYS}", "", None, "2 in 100", wrong <= 0.02 * REPLAYS)


def main(folder: Path) -> None:
    for case in cases(folder):
        for condition, surroundings in CONDITIONS.items():
            with surroundings():
                power(case, condition)
                trials = false_alarms(case, condition)
            replayed(case, condition, trials)
