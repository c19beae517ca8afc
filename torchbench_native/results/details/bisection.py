"""What `bisect` found, and how."""

from typing import Literal

from msgspec import Struct


class Commit(Struct):
    """A git commit."""

    hash: str
    subject: str
    date: str
    parents: list[str]


class Trial(Struct):
    """One paired comparison. `ratio` is the commit's time over the baseline's."""

    baseline: str
    commit: str
    ratio: float
    interval: tuple[float, float] | None
    # The verdict, or how a commit inside a range was classified.
    outcome: Literal["slower", "faster", "equivalent", "inconclusive", "good", "bad", "unclear"]


class Slowdown(Struct):
    """A slowdown that came after `trial.baseline`, and no later than `trial.commit`."""

    trial: Trial
    suspects: list[str]  # the commits that may have caused it, including `trial.commit`
    # Why the search ended, where `commit` means that it found a single commit.
    limit: Literal["commit", "skipped", "unclear", "unconfirmed", "branch", "enough"]


class Bisection(Struct):
    """The outcome of a bisection."""

    model: str
    good: str
    bad: str
    first_slow: str | None = None  # set only if one commit was confirmed as the only slowdown
    finished: bool = False
    slowdowns: list[Slowdown] = []
    trials: list[Trial] = []  # the comparisons, in the order measured
    skipped: dict[str, str] = {}  # why each of these commits failed
    commits: list[Commit] = []  # the commits from good to bad, along first parents
    merged: list[Commit] = []  # the commits of merged branches that were also searched
