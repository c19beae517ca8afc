"""python -m benchmarks [NAME...]: the scoreboard. Run nothing else meanwhile."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.common import ROOT, ROWS_VARIABLE

_FILES = sorted(
    path for group in ("accuracy", "cost") for path in ROOT.glob(f"benchmarks/{group}/[a-z]*.py")
)
MODULES = {path.stem: f"benchmarks.{path.parent.name}.{path.stem}" for path in _FILES}
WITH_TORCHVISION = dict.fromkeys(
    ("profile_overhead", "named_models", "memory_prediction"),
    ROOT / ".venv-models/bin/python",
)
NEED_A_GPU = ("gpu", "gpu_models")  # `make gpu-check` runs these
QUIET = {"KINETO_LOG_LEVEL": "6"}  # torch.profiler logs every start and stop
HEADER = ["figure", "result", "peer", "ratio", "target", ""]


def measure(name: str) -> tuple[list[list[str]], bool]:
    """Runs a benchmark in a new process. Returns its rows, and whether it finished."""
    (build := ROOT / "build").mkdir(exist_ok=True)  # on a disk, unlike some /tmp
    with tempfile.TemporaryDirectory(dir=build) as folder:
        (rows := Path(folder, "rows")).touch()
        code = f"import pathlib, {MODULES[name]} as it; it.main(pathlib.Path({folder!r}))"
        command = [WITH_TORCHVISION.get(name, sys.executable), "-c", code]
        done = subprocess.run(
            command, cwd=ROOT, env={**os.environ, **QUIET, ROWS_VARIABLE: str(rows)}
        )
        return list(map(json.loads, rows.read_text().splitlines())), done.returncode == 0


def main(names: list[str]) -> None:
    if unknown := set(names) - set(MODULES):
        sys.exit(f"No benchmark is named {unknown.pop()}. Use any of: {' '.join(MODULES)}")
    table, broken = [["name", *HEADER], ["---"] * (len(HEADER) + 1)], []
    began = time.monotonic()
    for name in names:
        print(f"== {name}", flush=True)
        started = time.monotonic()
        rows, finished = measure(name)
        title = f"`{name}` ({time.monotonic() - started:.0f} s)"
        table += [[title * (index == 0), *row] for index, row in enumerate(rows)]
        broken += [name] * (not finished)
        board = "".join(f"| {' | '.join(row)} |\n" for row in table)
        (ROOT / "build/scoreboard.md").write_text(board)
    outcomes = [row[-1] for row in table[2:] if row[-1]]
    met, minutes = f"{outcomes.count('met')} of {len(outcomes)}", (time.monotonic() - began) / 60
    print(f"\n{board}\n{met} targets met, in {minutes:.0f} minutes: build/scoreboard.md")
    if broken:
        sys.exit(f"These did not finish: {' '.join(broken)}")


if __name__ == "__main__":
    main(sys.argv[1:] or [each for each in MODULES if each not in NEED_A_GPU])
