"""What a suite costs besides its measurements, and what a second rank gains."""

import json
import sys
from pathlib import Path

from benchmarks.support import models
from benchmarks.support.common import TOOL, Word, report, wall


def seconds_for(cases: int, calls: int, model: Path, *launcher: Word) -> float:
    path, saved = model.with_name("suite.toml"), model.with_name("suite.json")
    tables = (f'[[model]]\nname = "m{index}"\npath = "{model.name}"\n' for index in range(cases))
    path.write_text(f'input = "8x8"\nthreads = 1\nwarmup = 1\niter = {calls}\n' + "".join(tables))
    took = wall(*(launcher or TOOL), "suite", path, "-o", saved)()
    assert sum("error" not in each for each in json.loads(saved.read_text())["benchmarks"]) == cases
    return took


def overhead(model: Path) -> None:
    # A case of one call is all overhead: a new process, the load, the checks and the saving.
    start, before, many, after = (seconds_for(cases, 1, model) for cases in (1, 100, 1000, 100))
    few = (before + after) / 2  # on both sides, against drift
    alone = wall(*TOOL, "run", model, "--input", "8x8", "--iter", "1", "--warmup", "1")()
    each, command = few / 100, f"a `run` command: {alone:.1f} s"
    report(
        "a case of one call, among 100",
        f"{each:.3f} s",
        command,
        each / alone,
        "0.2 s",
        each <= 0.2,
    )
    for figure, ours, theirs, target in (
        ("among 1,000", many / 1000, each, "at most 1"),
        ("the same, without the suite's start", (many - start) / 999, (few - start) / 99, ""),
    ):
        met = ours <= theirs if target else None
        report(figure, f"{ours:.3f} s", f"among 100: {theirs:.3f} s", ours / theirs, target, met)


def two_ranks(model: Path) -> None:
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    one, two = (seconds_for(48, 12_000, model, *how) for how in ((), (*torchrun, *TOOL[1:])))
    figure, target = "48 cases of 12,000 calls, on two ranks", "1.7 times as fast: 0.588"
    report(figure, f"{two:.0f} s", f"one: {one:.0f} s", two / one, target, one / two >= 1.7)


def main(folder: Path) -> None:
    model = models.steps(folder, 100)
    overhead(model)
    two_ranks(model)
