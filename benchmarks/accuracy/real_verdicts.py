"""`compare`, as a command with no flags, on real models: its power and its false alarms.

Each rate is over all four models. Half of its trials run beside another busy process.
"""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.support import replay
from benchmarks.support.common import CONDITIONS, in_rotation, report_rate, tool_json, wall
from benchmarks.support.real_models import Case, cases

PLANTED = {"quiet": 0.03, "busy": 0.10}
WITHIN_SECONDS, REPLAYS = 20, 25
_CHANGED = ("faster", "slower")


@dataclass
class Trial:
    """One run of the command."""

    case: Case
    condition: str
    document: Any
    seconds: float

    @property
    def verdict(self) -> str:
        return self.document["comparisons"][0]["verdict"]


def trial(case: Case, condition: str, share: float) -> Trial:
    with CONDITIONS[condition]():
        began = time.perf_counter()
        document = tool_json("compare", case.model, f"{case.model}@arg=share={share}", *case.flags)
        done = Trial(case, condition, document, time.perf_counter() - began)
    found = document["comparisons"][0]
    print(" ", case, condition, share, done.verdict, found["interval"], done.seconds, flush=True)
    return done


def import_seconds(case: Case) -> float:
    code = f"import os, torch; {case.imports or 'pass'}; os._exit(0)"
    return wall(sys.executable, "-c", code)()


def power(plan: Sequence[tuple[Case, str]]) -> None:
    importing = {case: import_seconds(case) for case in {case for case, _ in plan}}
    trials = [trial(case, condition, PLANTED[condition]) for case, condition in plan]
    seconds = [each.seconds - importing[each.case] for each in trials]
    found = [each.verdict == "slower" for each in trials]
    figure = "a slowdown of {quiet:.0%}, or of {busy:.0%} when busy, is found".format(**PLANTED)
    note = f"typically after {statistics.median(seconds):.0f} s, at most {max(seconds):.0f} s"
    note += "".join(f"; missed {e.case}, {e.condition}" for e in trials if e.verdict != "slower")
    report_rate(figure, found, note, at_least=(18, 20))
    in_time = [e and took <= WITHIN_SECONDS for e, took in zip(found, seconds, strict=True)]
    report_rate(f"the same, within {WITHIN_SECONDS} s", in_time, at_least=(18, 20))


def false_alarms(plan: Sequence[tuple[Case, str]]) -> None:
    trials = [trial(case, condition, 0) for case, condition in plan]
    note = f"{sum(each.verdict == 'inconclusive' for each in trials)} inconclusive"
    report_rate("false alarms", [e.verdict in _CHANGED for e in trials], note, at_most=(1, 40))
    recordings = defaultdict(list)
    for each in trials:
        recordings[each.case, each.condition].append(each.document)
    verdicts = [each for own in recordings.values() for each in replay.verdicts(own, REPLAYS)]
    report_rate("false alarms, replayed", [each in _CHANGED for each in verdicts], at_most=(2, 100))


def main(folder: Path) -> None:
    plan = in_rotation([(case, condition) for case in cases(folder) for condition in CONDITIONS])
    power(plan)
    false_alarms(plan)
