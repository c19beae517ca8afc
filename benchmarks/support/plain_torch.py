"""Times what `tune` printed, in new processes that have none of our code."""

import ast
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.support.common import ratio, rounds

Call = Callable[[], float]  # returns its seconds
Step = dict[str, Any]  # as in the result's JSON
_SECONDS_FOR_A_SIDE, _SECONDS_FOR_A_SCRIPT = 1.5, 3
# It takes turns with its rival: each line that it reads is answered with the time of a call.
# A turn is a short loop whose first call does not count. After a wait, a virtual machine's page
# faults cost several times what they do in a loop, which would flatter a step that removes them.
_SERVER = """
import runpy, statistics, sys, time, torch
names = runpy.run_path(sys.argv[1])
model, x = names["build"](), {input}
if {compiles} and model.training:
    model.forward = torch.compile(model.forward)
elif {compiles}:  # the file has put the forward pass into inference mode, which must stay outside
    model.forward = torch.inference_mode()(torch.compile(model.forward.__wrapped__))
if model.training:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **names.get("OPTIMIZER_SETTINGS", {{}}))
def seconds():
    began = time.perf_counter()
    exec({call!r}, globals())
    return time.perf_counter() - began
for _ in sys.stdin:
    took = statistics.median([seconds() for _ in range(4)][1:])
    time.sleep(0.02)  # until its threads have stopped spinning
    print(took, flush=True)
"""


class Work(NamedTuple):
    """The code for a model's input, and for one call."""

    input: str
    call: str = "model(x)"


@contextlib.contextmanager
def serving(file: Path, work: Work, compiles: bool = False) -> Iterator[Call]:
    """Starts a process with the model that a file builds."""
    code = _SERVER.format(input=work.input, call=work.call, compiles=compiles)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, file], **pipes) as process:

        def call() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield call
        process.kill()


def file_speed_up(original: Path, rival: Path, work: Work, compiles: bool = False) -> float:
    """With `compiles`, the original gets torch.compile and nothing else."""
    with serving(original, work, compiles) as first, serving(rival, work) as second:
        warm = rounds(1, original=first, rival=second)["original"][-1]
        count = max(4, min(10, int(_SECONDS_FOR_A_SIDE / (3 * warm))))
        return ratio(*rounds(count, original=first, rival=second).values())


def without_steps(kept_file: Path, steps: Sequence[Step]) -> Path:
    """A copy of the file from --keep, without the steps that `tune` kept."""
    kept = {line for each in steps if each["kept"] for line in each["code"].splitlines()}
    lines = kept_file.read_text().splitlines()
    lines = [each for each in lines if each[4:] not in kept and "_SETTINGS" not in each]
    (path := kept_file.with_name("original.py")).write_text("\n".join(lines))
    return path


def edited(script: Path, steps: Sequence[Step], copy: Path) -> Path:
    """A copy of a script with the printed edits, which must all be at unindented lines."""
    lines, after = script.read_text().splitlines(), dict[int, list[str]]()
    for edit in (edit for each in steps if each["kept"] for edit in each["edits"]):
        index, change = edit["line"] - 1, edit["change"]
        if change.startswith("# pass "):
            call = (statement := ast.parse(lines[index]).body[0]).value
            added = ast.parse(f"f({change.removeprefix('# pass ')})").body[0].value.keywords
            call.keywords = [*{each.arg: each for each in call.keywords + added}.values()]
            lines[index] = ast.unparse(statement)
        else:
            after.setdefault(index, []).append(change)
    copy.write_text("\n".join(e for i, line in enumerate(lines) for e in (line, *after.get(i, ()))))
    return copy


def script_step_ns(script: Path, flags: Sequence[str]) -> float:
    """The mean step that the script prints. It runs freely, or its loader would work ahead."""
    words, times = [sys.executable, script, "--clock", *flags], []
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        for _ in range(10):
            process.stdout.readline()
        end = time.monotonic() + _SECONDS_FOR_A_SCRIPT
        while time.monotonic() < end:
            times.append(float(process.stdout.readline()))
        process.kill()
    return statistics.fmean(times)
