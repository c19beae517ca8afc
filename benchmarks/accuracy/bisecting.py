"""`bisect`, on a history of ResNet-18 with a slowdown of a known size."""

import contextlib
import os
import random
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.support import replay
from benchmarks.support.common import output_of, report, report_rate, tool_json
from tests.support.simulation import SimulatedHistory

COMMITS, SLOWDOWN, MOST_COMPARISONS = 64, 0.05, 12
REPLAYS, RECORDINGS = 100, 3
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


def replayed(recordings: Sequence[Any]) -> None:
    processes, set_up_ns = replay.recorded(recordings)
    chance, right, wrong, invented = random.Random(0), [], [], []

    def machine(first: float, second: float) -> replay.Replay:
        return replay.Replay(processes, set_up_ns, chance.getrandbits(32), (first, second))

    for _ in range(REPLAYS):
        culprit, broken = draw(chance)
        levels = [1 + SLOWDOWN if each >= culprit else 1 for each in range(COMMITS + 1)]
        found = SimulatedHistory(levels, machine, broken).bisect()
        right.append(found.first_slow == str(culprit) and len(found.trials) <= MOST_COMPARISONS)
        wrong.append(found.first_slow not in (None, str(culprit)))
        unchanged = SimulatedHistory([1] * (COMMITS + 1), machine, broken).bisect()
        invented.append(bool(unchanged.slowdowns))
    figure = f"replayed: the right commit within {MOST_COMPARISONS} comparisons"
    report_rate(figure, right, at_least=(19, 20))
    report_rate("replayed: a wrong commit", wrong, at_most=(0, 20))
    report_rate("replayed, with no slowdown: something is blamed", invented, at_most=(0, 20))


def live(folder: Path) -> None:
    """One real search. It gives the duration, and checks that the replay stands for something."""
    culprit, broken = draw(random.Random())
    with history(folder, culprit, broken) as hashes:
        began = time.perf_counter()
        found = tool_json("bisect", *MODEL, "--good", hashes[0])["bisection"]
    is_right, seconds = found["first_slow"] == hashes[culprit], time.perf_counter() - began
    outcome = "right" if is_right else "wrong" if found["first_slow"] else "not found"
    told = f"{outcome}, after {len(found['trials'])} comparisons"
    met = is_right and len(found["trials"]) <= MOST_COMPARISONS
    report("one live search", f"{told} in {seconds:.0f} s", "", None, "the right commit", met)


def main(folder: Path) -> None:
    os.environ["PYTHONPATH"] = os.getcwd()
    with history(folder, COMMITS + 1, []):
        unchanged = "compare", *MODEL, "--against=HEAD~1", "--max-time=30"
        recordings = [tool_json(*unchanged) for _ in range(RECORDINGS)]
    replayed(recordings)
    live(folder)
