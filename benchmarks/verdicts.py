"""False alarms, and the power to find a planted 3%, beside the usual methods."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from scipy.stats import ttest_ind

from benchmarks import models, peers
from benchmarks.common import CONDITIONS, report, tool_json
from torchbench_native import compare


def ours_in_python(first: Path, second: Path) -> str:
    return compare(first, second, inputs="8x8").comparisons[0].verdict


def ours_as_a_command(first: Path, second: Path) -> str:
    return str(tool_json("compare", first, second, "--input", "8x8")["comparisons"][0]["verdict"])


def by_t_test(measure: Callable[[Path], list[float]], first: Path, second: Path) -> str:
    """The test that `pyperf compare_to` applies too."""
    test = ttest_ind(measure(first), measure(second))
    return "inconclusive" if test.pvalue > 0.05 else "faster" if test.statistic > 0 else "slower"


# Methods that start processes get fewer trials, for the time that those take.
METHODS = {
    "compare()": (ours_in_python, 100),
    "the compare command": (ours_as_a_command, 10),
    "torch.utils.benchmark": (partial(by_t_test, peers.by_torch_timer), 40),
    "pyperf": (partial(by_t_test, peers.by_pyperf), 3),
}


def trials(judge: Callable[[], str], count: int) -> list[tuple[str, float]]:
    outcomes = []
    for _ in range(count):
        start = time.perf_counter()
        outcomes.append((judge(), time.perf_counter() - start))
    return outcomes


def told(outcomes: list[tuple[str, float]]) -> str:
    seconds = [took for _, took in outcomes]
    counts = ", ".join(f"{n} {word}" for word, n in Counter(w for w, _ in outcomes).most_common())
    return f"{counts}; median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s"


def main(folder: Path) -> None:
    base, slower = models.steps(folder, 100), models.steps(folder, 103)
    median = compare(base, base, inputs="8x8").benchmarks[0].series[0].summary.p50
    report("the model", f"{median / 1000:.0f} us")
    for condition, surroundings in CONDITIONS.items():
        with surroundings():
            for name, (judge, count) in METHODS.items():
                ours = "compare" in name
                same = trials(partial(judge, base, base), count)
                alarms = sum(word in ("faster", "slower") for word, _ in same)
                measured = f"{alarms} false alarms in {count} ({told(same)})"
                met = alarms <= 0.02 * count if ours else None
                report(f"{condition}, {name}, against itself", measured, "2 in 100", met)
                planted = trials(partial(judge, base, slower), count)
                found = sum(word == "slower" and took <= 5 for word, took in planted)
                measured = f"found within 5 s in {found} of {count} ({told(planted)})"
                met = found >= 0.95 * count if ours else None
                report(f"{condition}, {name}, 3% slower", measured, "95 in 100", met)
