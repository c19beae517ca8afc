"""Reports rows of the scoreboard, runs commands, and times rivals in turns."""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
TOOL = (sys.executable, "-m", "torchbench_native")
ROWS_VARIABLE = "TORCHBENCH_SCOREBOARD_ROWS"
TRIALS = int(os.environ.get("TRIALS", 20))  # for each rate, shared among its cases
Word = str | Path
T = TypeVar("T")


def chosen(names: Iterable[str]) -> list[str]:
    """Those of a benchmark's cases that the variable CASES lists, or all of them."""
    wanted = os.environ.get("CASES")
    return [each for each in names if not wanted or each in wanted.split(",")]


def in_rotation(cases: Sequence[T]) -> list[T]:
    """The case for each trial. All get equally many, and at least two."""
    return [*cases] * max(2, math.ceil(TRIALS / len(cases)))


def report(
    figure: str,
    result: str,
    peer: str = "",
    share: float | None = None,
    target: str = "",
    met: bool | None = None,
) -> None:
    """One row of the scoreboard. `share` is the result over the peer's."""
    outcome = "" if met is None else "met" if met else "**missed**"
    row = [figure, result, peer, "" if share is None else f"{share:.3f}", target, outcome]
    print(" | ".join(filter(None, row)), flush=True)
    with open(os.environ.get(ROWS_VARIABLE, os.devnull), "a") as rows:
        print(json.dumps(row), file=rows)


def report_rate(
    figure: str,
    outcomes: Sequence[bool],
    note: str = "",
    *,
    at_least: tuple[int, int] | None = None,
    at_most: tuple[int, int] | None = None,
) -> None:
    """Reports how many outcomes are true, against a target such as (18, 20)."""
    count, among = at_least or at_most
    excess = sum(outcomes) * among - count * len(outcomes)
    target = f"{'at least' if at_least else 'at most'} {count} in {among}"
    told = "; ".join(filter(None, [f"{sum(outcomes)} in {len(outcomes)}", note]))
    met = bool(outcomes) and (excess >= 0 if at_least else excess <= 0)
    report(figure, told, "", None, target, met)


def report_paired(
    figure: str,
    took: dict[str, list[float]],
    peer: str,
    unit: str,
    most: float | None = None,
    within: float | None = None,
) -> None:
    """Reports "ours" against an interleaved `peer`, by the median of the rounds' ratios.

    A cost must be at `most` a share of the peer's. A reading must be `within` a share either way.
    """
    share = ratio(took["ours"], took[peer])
    ours, theirs = (f"{statistics.median(took[side]):,.4g} {unit}" for side in ("ours", peer))
    target, met = ("", None) if most is None else (f"at most {most:g}", share <= most)
    if within:
        target, met = f"within {within:.0%}", abs(share - 1) <= within
    report(figure, ours, f"{peer}: {theirs}", share, target, met)


def output_of(*command: Word, folder: Path | None = None) -> str:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def tool_json(*words: Word) -> Any:
    return json.loads(output_of(*TOOL, *words, "--format", "json"))


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def wall(*command: Word) -> Callable[[], float]:
    return lambda: seconds_of(lambda: output_of(*command))


def rounds(count: int, **sides: Callable[[], float]) -> dict[str, list[float]]:
    """Runs every side once per round, in random order, so that all see the same noise."""
    values: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(count):
        for name in random.sample(list(sides), len(sides)):
            values[name].append(sides[name]())
    return values


def ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


@contextlib.contextmanager
def competitor() -> Iterator[None]:
    """Copies memory in bursts of up to 0.3 s, with pauses of up to 0.1 s."""
    code = (
        "import random, time\nblock = bytearray(8 << 20)\nwhile True:\n"
        "    end = time.time() + random.uniform(0, 0.3)\n"
        "    while time.time() < end: bytes(block)\n"
        "    time.sleep(random.uniform(0, 0.1))"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield
        finally:
            process.kill()


CONDITIONS = {"quiet": contextlib.nullcontext, "busy": competitor}
