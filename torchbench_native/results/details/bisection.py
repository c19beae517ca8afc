"""What `bisect` found, and how."""

from typing import Literal

from msgspec import Struct


class Commit(Struct):
    """As git describes it."""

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
    # A verdict, or for a commit within a range, the side that it was put on.
    outcome: Literal["slower", "faster", "equivalent", "inconclusive", "good", "bad", "unclear"]


class Slowdown(Struct):
    """It came after `trial.baseline`, and with `trial.commit` at the latest."""

    trial: Trial
    suspects: list[str]  # the commits in between, the last included
    # Why it was narrowed down no further: it is one commit's, or else what stood in the way.
    limit: Literal["commit", "skipped", "unclear", "unconfirmed", "branch", "enough"]


class Bisection(Struct):
    """`first_slow` is set only where one commit was confirmed, and no other slowdown found."""

    model: str
    good: str
    bad: str
    first_slow: str | None = None
    finished: bool = False
    slowdowns: list[Slowdown] = []
    trials: list[Trial] = []  # in the order of measuring
    skipped: dict[str, str] = {}  # why each of these commits failed
    commits: list[Commit] = []  # from the good end to the bad, along first parents
    merged: list[Commit] = []  # those of the branches that were searched too
