"""False alarms, and the power to find a planted 3%, beside the usual methods."""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from scipy.stats import ttest_ind
from torch.jit._serialization import load

from benchmarks import models, peers
from benchmarks.common import CONDITIONS, report, rounds, tool_json, wall
from torchbench_native import compare

SECONDS = 4  # for each trial, so that a verdict comes within 5 s or not at all


def ours_on_live_models(first: Path, second: Path) -> str:
    return compare(load(first), load(second), inputs="8x8", max_time=SECONDS).comparisons[0].verdict


def ours_on_files(first: Path, second: Path) -> str:
    return compare(first, second, inputs="8x8", max_time=SECONDS).comparisons[0].verdict


def ours_as_a_command(first: Path, second: Path) -> str:
    return str(
        tool_json("compare", first, second, "--input", "8x8", "--max-time", str(SECONDS))[
            "comparisons"
        ][0]["verdict"]
    )


def by_t_test(measure: Callable[[Path], list[float]], first: Path, second: Path) -> str:
    """The test that `pyperf compare_to` applies too."""
    test = ttest_ind(measure(first), measure(second))
    return "inconclusive" if test.pvalue > 0.05 else "faster" if test.statistic > 0 else "slower"


# Methods that start processes get fewer trials, for the time that those take.
_MOST = int(os.environ.get("TRIALS", 100))
OURS = {
    "`compare()` on files": (ours_on_files, min(100, _MOST)),
    "`compare()` on live models": (ours_on_live_models, min(50, _MOST)),
    "the command": (ours_as_a_command, min(10, _MOST)),
}
PEERS = {
    "torch.utils.benchmark": (partial(by_t_test, peers.by_torch_timer), min(20, _MOST)),
    "pyperf": (partial(by_t_test, peers.by_pyperf), 2),
}
Outcomes = list[tuple[str, float]]


def trials(judge: Callable[[], str], count: int) -> Outcomes:
    outcomes = []
    for _ in range(count):
        start = time.perf_counter()
        outcomes.append((judge(), time.perf_counter() - start))
    return outcomes


def alarms(outcomes: Outcomes) -> int:
    return sum(word in ("faster", "slower") for word, _ in outcomes)


def found(outcomes: Outcomes, within: float = 5) -> int:
    return sum(word == "slower" and took <= within for word, took in outcomes)


def main(folder: Path) -> None:
    base, slower = models.steps(folder, 100), models.steps(folder, 103)
    median = compare(base, base, inputs="8x8").benchmarks[0].series[0].summary.p50
    report("the model", f"{median / 1000:.0f} us")
    importing = rounds(5, torch=wall(sys.executable, "-c", "import os, torch; os._exit(0)"))[
        "torch"
    ]
    report(
        "`import torch`, which the command's time includes", f"{statistics.median(importing):.2f} s"
    )
    for condition, surroundings in CONDITIONS.items():
        with surroundings():
            same, planted = (
                {
                    name: trials(partial(judge, base, other), n)
                    for name, (judge, n) in (OURS | PEERS).items()
                }
                for other in (base, slower)
            )
        for name, (_, count) in OURS.items():
            others = "; ".join(f"{p}: {alarms(same[p])} in {len(same[p])}" for p in PEERS)
            wrong, figure = alarms(same[name]), f"false alarms, {condition}: {name}"
            report(figure, f"{wrong} in {count}", others, None, "2 in 100", wrong <= 0.02 * count)
        for name, (_, count) in OURS.items():
            others = "; ".join(f"{p}: {found(planted[p])} in {len(planted[p])}" for p in PEERS)
            seconds, right = (
                statistics.median(took for _, took in planted[name]),
                found(planted[name]),
            )
            result = f"{right} in {count}, in {seconds:.2f} s at the median"
            if (ever := found(planted[name], math.inf)) > right:
                result += f"; {ever} at any time"
            figure = f"3% found within 5 s, {condition}: {name}"
            report(figure, result, others, None, "95 in 100", right >= 0.95 * count)
