"""The search algorithm: picks the commits to compare. It is independent of git and of models."""

import math
from collections.abc import Sequence
from typing import Literal, Protocol

from torchbench_native.errors import BenchmarkError
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.details.bisection import Bisection, Commit, Slowdown, Trial
from torchbench_native.sampling.rules.good_or_bad import side_of
from torchbench_native.stats.intervals import tied
from torchbench_native.stats.ratios import Ratio, Side
from torchbench_native.text import storable

MOST_SLOWDOWNS = 5
_SPARE_COMPARISONS = 6  # besides the halvings: the ends, the confirmation and retries
_SECOND_EFFORT = 3
# If a slowdown leaves this share of the total unexplained, the commits around it are searched too.
_WORTH_EXPLAINING = 0.25
Line = Sequence[Commit]  # oldest first


class BrokenCommit(Exception):
    """The model cannot be built or run at a commit."""

    def __init__(self, commit: str, error: BenchmarkError) -> None:
        super().__init__(commit, error)
        self.commit, self.error = commit, error


class History(Protocol):
    """The commits, and a way to measure them."""

    def compare(
        self, baseline: str, commit: str, family: int, effort: int, slow: float | None
    ) -> Comparison:
        """Compares two commits, with a false-positive rate of 5% divided by `family`.

        If the ratio `slow` is given, the comparison only has to classify the commit as good or bad.
        """

    def branch_of(self, merge: Commit) -> Line:
        """Returns the commits of the merged branch, from its fork point to its tip."""


def _side(comparison: Comparison, slow: float) -> Side:
    ratio = Ratio.from_interval(comparison.ratio, comparison.interval)
    total = comparison.other_ratio if comparison.statistic == "typical" else None
    return side_of(ratio, total, slow)


class Search:
    """A bisection. Findings go into `found` at once, so that an interruption loses none."""

    def __init__(self, history: History, found: Bisection) -> None:
        self._history, self._found = history, found
        self._planned = math.ceil(math.log2(len(found.commits) - 1)) + _SPARE_COMPARISONS
        self._verdicts: dict[tuple[str, str], Trial] = {}
        self._margin, self._confirmed = 0.0, 0

    def _next_family(self) -> int:
        """Returns the divisor of the false-positive rate for the next comparison.

        The shares p / ((p + k) (p + k + 1)) add up to 1, however long the search runs.
        """
        place = self._planned + len(self._found.trials)
        return math.ceil(place * (place + 1) / self._planned)

    def _trial(self, baseline: Commit, commit: Commit, effort: int, slow: float | None) -> Trial:
        pair = baseline.hash, commit.hash
        measured = self._history.compare(*pair, self._next_family(), effort, slow)
        outcome = measured.verdict if slow is None else _side(measured, slow)
        self._margin = measured.margin
        self._found.trials.append(Trial(*pair, measured.ratio, measured.interval, outcome))
        return self._found.trials[-1]

    def _verdict(self, line: Line) -> Trial:
        """Compares the two ends of a line, and caches the verdict."""
        if (pair := (line[0].hash, line[-1].hash)) not in self._verdicts:
            trial = self._trial(line[0], line[-1], 1, None)
            if trial.outcome == "inconclusive" and trial.ratio > 1 + 2 * self._margin:
                trial = self._trial(line[0], line[-1], _SECOND_EFFORT, None)
            self._verdicts[pair] = trial
        return self._verdicts[pair]

    def _narrow(self, line: Line, slow: float) -> Line:
        """Bisects a line, and returns the part from the last good commit to the first bad one."""
        good, bad, skipped = 0, len(line) - 1, self._found.skipped
        while left := [i for i in range(good + 1, bad) if line[i].hash not in skipped]:
            middle = min(left, key=lambda index: abs(2 * index - good - bad))
            try:
                trial = self._trial(line[0], line[middle], 1, slow)
                if trial.outcome == "unclear":
                    trial = self._trial(line[0], line[middle], _SECOND_EFFORT, slow)
            except BrokenCommit as broken:
                if broken.commit != line[middle].hash:
                    raise
                skipped[broken.commit] = storable(broken.error.cause)
                continue
            if trial.outcome == "unclear":
                break
            good, bad = (middle, bad) if trial.outcome == "good" else (good, middle)
        return line[good : bad + 1]

    def _add(self, line: Line, limit: Literal["unconfirmed", "enough"] | None = None) -> None:
        """Records a slowdown for a range whose ends differ significantly."""
        suspects = [each.hash for each in line[1:]]
        slowdown = Slowdown(self._verdict(line), suspects, limit or "commit")
        if limit is None and suspects[1:]:
            all_failed = all(each in self._found.skipped for each in suspects[:-1])
            slowdown.limit = "skipped" if all_failed else "unclear"
        elif limit is None and line[1].parents[:1] != [line[0].hash]:
            slowdown.limit = "branch"
        self._found.slowdowns.append(slowdown)

    def _leaves_much_unexplained(self, part: Trial, whole: Trial) -> bool:
        notable = max(_WORTH_EXPLAINING * math.log(whole.ratio), math.log1p(self._margin))
        return abs(math.log(whole.ratio / part.ratio)) > notable

    def _search_merged_branch(self, merge: Commit, merged: Trial) -> bool:
        """Returns whether the branch accounts for the slowdown. If not, the merge itself does."""
        if len(branch := self._history.branch_of(merge)) < 2:
            return False
        try:
            own = self._verdict(branch)
        except BrokenCommit:
            return False
        is_less = own.ratio < merged.ratio and not tied(own.interval, merged.interval)
        if own.outcome != "slower" or (is_less and self._leaves_much_unexplained(own, merged)):
            return False
        self._found.merged += branch
        self._search(branch)
        return True

    def _search(self, line: Line) -> None:
        """Finds and records the slowdowns within a line, oldest first."""
        whole = self._verdict(line) if line[1:] else None
        if whole is None or whole.outcome != "slower":
            return
        if self._confirmed >= MOST_SLOWDOWNS:
            self._add(line, "enough")
            return
        narrowed = self._narrow(line, whole.ratio)
        # Measure again to avoid selection bias: the search chose this range because it looked slow.
        confirmed = self._verdict(narrowed)
        if confirmed.outcome != "slower":
            self._add(line, "unconfirmed")
            return
        self._confirmed += 1
        if self._leaves_much_unexplained(confirmed, whole):
            self._search(line[: line.index(narrowed[0]) + 1])
        is_merge = len(narrowed) == 2 and narrowed[1].parents[1:]
        if not (is_merge and self._search_merged_branch(narrowed[1], confirmed)):
            self._add(narrowed)
        if self._leaves_much_unexplained(confirmed, whole):
            self._search(line[line.index(narrowed[-1]) :])

    def run(self) -> None:
        found = self._found
        self._search(found.commits)
        if [each.limit for each in found.slowdowns] == ["commit"]:
            found.first_slow = found.slowdowns[0].trial.commit
        found.finished = True
