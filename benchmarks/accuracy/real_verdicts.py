"""`compare`, as a command with no flags: its power and its false alarms.

Each rate is over four real models and a training script. Half of its trials run beside another
busy process.
"""

import shlex
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.support import planted, replay
from benchmarks.support.common import CONDITIONS, chosen, in_rotation, report_rate, tool_json, wall
from benchmarks.support.real_models import Case, cases

BUSY_SLOWDOWN, REPLAYS = 0.10, 25
_CHANGED = ("faster", "slower")


@dataclass(frozen=True)
class Subject:
    """Something to compare with itself, and the target for finding a slowdown in it."""

    name: str
    words: Callable[[float], list[str]]  # the arguments of `compare`, for a slowdown
    quiet_slowdown: float
    within_seconds: float
    import_seconds: float = 0  # subtracted from the time that a trial takes
    can_be_replayed: bool = True


def _model(case: Case) -> Subject:
    def words(share: float) -> list[str]:
        return [case.model, f"{case.model}@arg=share={share}", *case.flags]

    imports = f"import os, torch; {case.imports or 'pass'}; os._exit(0)"
    return Subject(case.name, words, 0.03, 20, wall(sys.executable, "-c", imports)())


def _script() -> Subject:
    def words(share: float) -> list[str]:
        return [shlex.join(planted.command(f"--slower={each}")) for each in (0, share)]

    return Subject("script", words, 0.05, 60, can_be_replayed=False)


@dataclass
class Trial:
    """One run of the command."""

    subject: Subject
    condition: str
    document: Any
    seconds: float

    def __str__(self) -> str:
        return f"{self.subject.name}, {self.condition}: {self.verdict} after {self.seconds:.0f} s"

    @property
    def verdict(self) -> str:
        return self.document["comparisons"][0]["verdict"]

    @property
    def is_found_in_time(self) -> bool:
        return self.verdict == "slower" and self.seconds <= self.subject.within_seconds


def trial(subject: Subject, condition: str, share: float) -> Trial:
    with CONDITIONS[condition]():
        began = time.perf_counter()
        document = tool_json("compare", *subject.words(share))
        seconds = time.perf_counter() - began - subject.import_seconds
    done = Trial(subject, condition, document, seconds)
    print(f"  {share:.0%} in {done}", document["comparisons"][0]["interval"], flush=True)
    return done


def power(plan: Sequence[tuple[Subject, str]]) -> None:
    trials = [
        trial(each, condition, BUSY_SLOWDOWN if condition == "busy" else each.quiet_slowdown)
        for each, condition in plan
    ]
    note = f"typically after {statistics.median(each.seconds for each in trials):.0f} s"
    found = [each.verdict == "slower" for each in trials]
    figure = f"a slowdown of 3% (5% in the script, {BUSY_SLOWDOWN:.0%} when busy) is found"
    report_rate(figure, found, note, at_least=(18, 20))
    # The pooled rate would tolerate one case in which it is never found.
    seen = {(each.subject, each.condition) for each in trials if each.verdict == "slower"}
    report_rate("it is found in each case", [e in seen for e in {*plan}], at_least=(20, 20))
    late = "; ".join(str(each) for each in trials if not each.is_found_in_time)
    in_time = [each.is_found_in_time for each in trials]
    report_rate("it is found within 20 s (60 s for the script)", in_time, late, at_least=(18, 20))


def false_alarms(plan: Sequence[tuple[Subject, str]]) -> None:
    trials = [trial(subject, condition, 0) for subject, condition in plan]
    note = "; ".join(str(each) for each in trials if each.verdict != "equivalent")
    report_rate("false alarms", [e.verdict in _CHANGED for e in trials], note, at_most=(1, 40))
    recordings = defaultdict(list)
    for each in (each for each in trials if each.subject.can_be_replayed):
        recordings[each.subject, each.condition].append(each.document)
    verdicts = [each for own in recordings.values() for each in replay.verdicts(own, REPLAYS)]
    if wrong := [each in _CHANGED for each in verdicts]:
        report_rate("false alarms, replayed", wrong, at_most=(2, 100))


def main(folder: Path) -> None:
    subjects = [*map(_model, cases(folder)), *(_script() for _ in chosen(["script"]))]
    plan = in_rotation([(subject, condition) for subject in subjects for condition in CONDITIONS])
    power(plan)
    false_alarms(plan)
