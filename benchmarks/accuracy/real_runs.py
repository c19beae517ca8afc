"""`run`, as a command with no flags, on real models: its intervals, and its saved results."""

import statistics
from pathlib import Path

from benchmarks.support.common import CONDITIONS, TOOL, output_of, report
from benchmarks.support.real_models import FACTORY, TRIALS, Case, cases
from torchbench_native import compare, read

SAVED_CASE, SLOWDOWN = "resnet18@1", 0.10


def run(case: Case, label: str, share: float = 0) -> Path:
    path = case.folder / f"{case}-{label}.json"
    output_of(*TOOL, "run", FACTORY, *case.flags, f"--arg=share={share}", "-o", path)
    return path


def coverage(case: Case, condition: str, paths: list[Path]) -> None:
    results = [read(path) for path in paths]
    truth = statistics.median(each.summary.p50 for each in results)
    spans = [each.summary.interval or (0, 0) for each in results]
    held = [low <= truth <= high for low, high in spans]
    drifted = [any(notice.code == "drift" for notice in each.notices) for each in results]
    excused = sum(a or b for a, b in zip(held, drifted, strict=True))
    width = statistics.median(high - low for low, high in spans) / 2 / truth
    told = f"{sum(held)} in {len(held)}, +/-{width:.1%}; {excused} with its drift notices"
    figure = f"{case}, {condition}: intervals that hold the median of all runs"
    report(figure, told, "", None, "18 in 20", excused >= 0.9 * len(held))


def saved_results(case: Case, same: list[Path], slowed: list[Path]) -> None:
    """Compares saved runs, each with one from half the benchmark's duration earlier."""
    baselines = same[len(same) // 2 :] + same[: len(same) // 2]
    unchanged, planted = (
        [
            compare(*pair, fail_if_slower=SLOWDOWN).comparisons[0]
            for pair in zip(baselines, later, strict=True)
        ]
        for later in (same, slowed)
    )
    counts = {
        f"{SLOWDOWN:.0%} called slower": sum(each.verdict == "slower" for each in planted),
        f"unchanged passes a {SLOWDOWN:.0%} gate": sum(each.gate == "passed" for each in unchanged),
    }
    for figure, n in counts.items():
        report(
            f"{case}, saved: {figure}", f"{n} in {TRIALS}", "", None, "18 in 20", n >= 0.9 * TRIALS
        )
    wrong = sum(each.verdict in ("faster", "slower") for each in unchanged)
    report(
        f"{case}, saved: false alarms", f"{wrong} in {TRIALS}", "", None, "at most 1", wrong <= 1
    )
    medians = [read(path).summary.p50 for path in same]
    errors = statistics.stdev(each.ratio for each in unchanged) / 2**0.5
    spread = f"as measured: {statistics.stdev(medians) / statistics.fmean(medians):.1%}"
    report(f"{case}, saved: spread between runs", f"{errors:.1%}", spread)


def main(folder: Path) -> None:
    for case in cases(folder):
        for condition, surroundings in CONDITIONS.items():
            same, slowed = [], []
            with surroundings():
                for turn in range(TRIALS):
                    same.append(run(case, f"{condition}-{turn}"))
                    if (str(case), condition) == (SAVED_CASE, "quiet"):
                        slowed.append(run(case, f"slowed-{turn}", SLOWDOWN))
            coverage(case, condition, same)
            if slowed:
                saved_results(case, same, slowed)
