"""`compare`, with no flags, on two commands: one 5% slower, or the same one twice."""

import shlex
import statistics
import time
from pathlib import Path

from benchmarks.support.common import report, tool_json
from benchmarks.support.planted import command
from benchmarks.support.real_models import TRIALS

_SECONDS = 60


def verdict(slower: float) -> tuple[str, float]:
    """The verdict, and the time that the whole command took."""
    sides, began = (shlex.join(command(f"--slower={each}")) for each in (0, slower)), time.time()
    (found,) = tool_json("compare", *sides)["comparisons"]
    took = time.time() - began
    print(slower, *(found[key] for key in ("verdict", "interval", "replicates")), took, flush=True)
    return found["verdict"], took


def main(_folder: Path) -> None:
    slowed, same = zip(*((verdict(0.05), verdict(0)) for _ in range(TRIALS)), strict=True)
    found = sum(word == "slower" and took <= _SECONDS for word, took in slowed)
    told = f"{found} in {TRIALS}, typically after {statistics.median(e for _, e in slowed):.0f} s"
    report(f"5% is found within {_SECONDS} s", told, "", None, "18 in 20", found >= 0.9 * TRIALS)
    words = [word for word, _ in same]
    wrong = words.count("faster") + words.count("slower")
    told = f"{wrong} in {TRIALS}; {words.count('inconclusive')} inconclusive"
    report("false alarms", told, "", None, "1 in 20", wrong <= TRIALS / 20)
