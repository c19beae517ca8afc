"""`compare`, with no flags, on two commands: one 5% slower, or the same one twice."""

import shlex
import statistics
import time
from pathlib import Path

from benchmarks.support.common import TRIALS, report_rate, tool_json
from benchmarks.support.planted import command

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
    found = [word == "slower" and took <= _SECONDS for word, took in slowed]
    note = f"typically after {statistics.median(took for _, took in slowed):.0f} s"
    report_rate(f"5% is found within {_SECONDS} s", found, note, at_least=(18, 20))
    words = [word for word, _ in same]
    wrong = [word in ("faster", "slower") for word in words]
    note = f"{words.count('inconclusive')} inconclusive"
    report_rate("false alarms", wrong, note, at_most=(1, 20))
