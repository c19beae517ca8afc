"""`bisect` and `compare --against`, on a history of ResNet-18 with a slowdown of a known size."""

import contextlib
import os
import random
import shutil
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.support import replay
from benchmarks.support.common import (
    TOOL,
    output_of,
    report,
    report_paired,
    rounds,
    tool_json,
    wall,
)
from tests.support.simulation import SimulatedHistory

COMMITS, SLOWDOWN, MOST_COMPARISONS = 64, 0.05, 12
LIVE, REPLAYS, RECORDINGS = int(os.environ.get("TRIALS", 5)), 100, 5
MODEL = "model.py:build", "--input=1x3x224x224"
_MODEL_FILE = """
from benchmarks.support.models import eager_resnet18
from benchmarks.support.real_models import Slowed

def build():
    assert {works}, "broken"
    return Slowed(eager_resnet18(), {share}).eval()  # commit {number}
"""


def git(*words: str) -> str:
    identity = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"
    return output_of("git", *identity, *words).strip()


def draw(chance: random.Random) -> tuple[int, list[int]]:
    """The culprit, and two broken commits. Were it or its parent broken, no tool could name it."""
    culprit = chance.randint(1, COMMITS)
    others = [each for each in range(1, COMMITS) if each not in (culprit - 1, culprit)]
    return culprit, chance.sample(others, 2)


@contextlib.contextmanager
def history(folder: Path, culprit: int, broken: Sequence[int]) -> Iterator[list[str]]:
    """Works inside a new repository. Gives its hashes, the good end first."""
    (project := folder / "project").mkdir()
    os.chdir(project)
    git("init")
    hashes = []
    for number in range(COMMITS + 1):
        share = SLOWDOWN if number >= culprit else 0
        text = _MODEL_FILE.format(works=number not in broken, share=share, number=number)
        Path("model.py").write_text(text)
        git("add", "model.py")
        git("commit", "-m", f"Commit {number}")
        hashes.append(git("rev-parse", "HEAD"))
    yield hashes
    os.chdir(folder)
    shutil.rmtree(project)


def score(figure: str, outcomes: Sequence[tuple[str | None, str, int]]) -> None:
    """Returns each search's blamed commit, true culprit and number of comparisons."""
    total, counts = len(outcomes), [count for _, _, count in outcomes]
    right = sum(blamed == true and n <= MOST_COMPARISONS for blamed, true, n in outcomes)
    wrong = sum(blamed not in (None, true) for blamed, true, _ in outcomes)
    result = f"{right} in {total}; median {statistics.median(counts):g}, at most {max(counts)}"
    figure_of_right = f"{figure}: the right commit within {MOST_COMPARISONS} comparisons"
    report(figure_of_right, result, "", None, "19 in 20", right >= 0.95 * total)
    report(f"{figure}: a wrong commit", f"{wrong} in {total}", "", None, "never", not wrong)


def replayed(recordings: Sequence[Any]) -> None:
    processes, set_up_ns = replay.recorded(recordings)
    chance, outcomes, blamed = random.Random(0), [], 0

    def machine(first: float, second: float) -> replay.Replay:
        return replay.Replay(processes, set_up_ns, chance.getrandbits(32), (first, second))

    for _ in range(REPLAYS):
        culprit, broken = draw(chance)
        levels = [1 + SLOWDOWN if each >= culprit else 1 for each in range(COMMITS + 1)]
        found = SimulatedHistory(levels, machine, broken).bisect()
        outcomes.append((found.first_slow, str(culprit), len(found.trials)))
        blamed += bool(SimulatedHistory([1] * (COMMITS + 1), machine, broken).bisect().slowdowns)
    score("replayed", outcomes)
    figure = "replayed, with no regression: a commit or a range is blamed"
    report(figure, f"{blamed} in {REPLAYS}", "", None, "0 in 20", not blamed)


def live(folder: Path) -> None:
    outcomes, took, ratios = [], [], []
    for _ in range(LIVE):
        culprit, broken = draw(random.Random())
        with history(folder, culprit, broken) as hashes:
            began = time.perf_counter()
            found = tool_json("bisect", *MODEL, "--good", hashes[0])["bisection"]
            took.append(time.perf_counter() - began)
        ratios += [each["trial"]["ratio"] for each in found["slowdowns"]]
        outcomes.append((found["first_slow"], hashes[culprit], len(found["trials"])))
        steps = [f"{each['outcome']} {each['ratio']:.3f}" for each in found["trials"]]
        print(
            f"  {took[-1]:.0f} s, {len(found['skipped'])} skipped: {', '.join(steps)}", flush=True
        )
    if outcomes:
        score("live", outcomes)
        report("live: a search takes", f"{statistics.median(took):.0f} s")
        report("live: the planted 1.05 is read as", ", ".join(f"{each:.3f}" for each in ratios))


def overhead(folder: Path) -> None:
    """Measures the overhead at a fixed number of calls, since verdicts take varying times."""
    shutil.copytree(".", folder / "ready", ignore=shutil.ignore_patterns(".git"))
    compare = *TOOL, "compare", "--iter=120"
    ours = wall(*compare, *MODEL, "--against=HEAD~1")
    took = rounds(5, ours=ours, ready=wall(*compare, f"{folder}/ready/{MODEL[0]}", *MODEL))
    report_paired("--against, beside two ready checkouts", took, "ready", "s", 1.1)


def plugin_start(folder: Path) -> None:
    (test := folder / "test_nothing.py").write_text("def test_nothing(): pass")
    pytest = sys.executable, "-m", "pytest", "-q", "-c", os.devnull, f"--rootdir={folder}", test
    took = rounds(30, ours=wall(*pytest), without=wall(*pytest, "-p", "no:torchbench"))
    report_paired("pytest on one test, with the plugin unused", took, "without", "s", None)


def main(folder: Path) -> None:
    os.environ["PYTHONPATH"] = os.getcwd()
    plugin_start(folder)
    with history(folder, COMMITS + 1, []):
        overhead(folder)
        unchanged = "compare", *MODEL, "--against=HEAD~1", "--max-time=30"
        recordings = [tool_json(*unchanged) for _ in range(RECORDINGS)]
    replayed(recordings)
    live(folder)
