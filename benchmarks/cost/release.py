"""`timer`, `startup` and `loading`, beside the last release. The two trees take turns.

The release is checked out of git, and compiles its own extension if its C++ differs.
"""

import contextlib
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.support import models
from benchmarks.support.common import ROOT, TOOL, Word, ratio, report, rounds, seconds_of
from torchbench_native.stats.intervals import order_interval

RELEASE = "1c1fb8b"
TREES = ("ours", RELEASE)
PROCESSES = 12
# It prints a figure for every line that it is sent. Only public names are the same in both trees.
SERVING = """
import sys, torch, torchbench_native as tb
from torch.jit._script import script
identity, x = script(torch.nn.Identity()), torch.ones(1)
for line in sys.stdin:
    print(eval(line), flush=True)
"""
TIMER = {
    "an empty callable": "tb.benchmark(lambda: None).summary.p50",
    "the same, unbatched": "tb.benchmark(lambda: None, iterations=20_000).summary.p50",
    "an identity TorchScript call": "tb.benchmark(identity, x).summary.p50",
}


def report_both(figure: str, took: dict[str, list[float]], unit: str) -> None:
    """Reports a ratio, which is a miss only if its 95% confidence interval is all above 1."""
    ours, theirs = (took[tree] for tree in TREES)
    low, high = order_interval([a / b for a, b in zip(ours, theirs, strict=True)])
    mine, peer = (f"{statistics.median(each):,.4g} {unit}" for each in (ours, theirs))
    peer = f"{RELEASE}: {peer}; ratio {low:.2f} to {high:.2f}"
    report(figure, mine, peer, ratio(ours, theirs), "no worse", low <= 1)


@contextlib.contextmanager
def serving(tree: Path) -> Iterator[Callable[[str], float]]:
    pipe, command = subprocess.PIPE, [sys.executable, "-c", SERVING]
    with subprocess.Popen(command, cwd=tree, stdin=pipe, stdout=pipe, text=True) as process:

        def evaluate(expression: str) -> float:
            print(expression, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield evaluate


def in_processes(trees: dict[str, Path], expression: str, count: int) -> dict[str, list[float]]:
    """A median for each of several processes, since they differ more than their rounds do."""
    took: dict[str, list[float]] = {name: [] for name in trees}
    for _ in range(PROCESSES):
        with contextlib.ExitStack() as stack:
            sides = {name: stack.enter_context(serving(tree)) for name, tree in trees.items()}
            found = rounds(
                count, **{name: partial(side, expression) for name, side in sides.items()}
            )
        for name, values in found.items():
            took[name].append(statistics.median(values))
    return took


def run_in(tree: Path, *words: Word) -> str:
    """`python -m` looks in its working folder first."""
    return subprocess.run(
        [*TOOL, *words], cwd=tree, capture_output=True, text=True, check=True
    ).stdout


def later_loads_ms(tree: Path, model: Path, allocator: str) -> float:
    lines = run_in(tree, "load", model, "--iter", "20", "--allocator", allocator).splitlines()
    return statistics.median(int(line.split('"')[-2]) for line in lines[2:-1]) / 1e3


def main(folder: Path) -> None:
    (released := folder / RELEASE).mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", released], input=archive.stdout, check=True)
    trees, model = dict(zip(TREES, (ROOT, released), strict=True)), models.resnet18(folder)
    for tree in trees.values():
        subprocess.run([sys.executable, "-m", "compileall", "-q", "torchbench_native"], cwd=tree)
        run_in(tree, "build")

    def each_tree(action: Callable[..., float], *more: object) -> dict[str, Callable[[], float]]:
        return {name: partial(action, tree, *more) for name, tree in trees.items()}

    def wall(tree: Path, *words: Word) -> float:
        return seconds_of(lambda: run_in(tree, *words))

    for figure, expression in TIMER.items():
        report_both(figure, in_processes(trees, expression, 3), "ns")
    for figure, count, words in (
        ("`load --demo`", 21, ("load", "--demo")),
        ("`--help`", 21, ("load", "--help")),
        ("`parse`", 21, ("parse", ROOT / "tests/data/observer-logs/load.log")),
        ("`run` on ResNet-18", 9, ("run", model)),
    ):
        report_both(figure, rounds(count, **each_tree(wall, *words)), "s")
    for allocator in ("default", "trim", "keep"):
        took = rounds(21, **each_tree(later_loads_ms, model, allocator))
        report_both(f"loading ResNet-18, allocator {allocator}", took, "ms")
