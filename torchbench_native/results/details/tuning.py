"""What `tune` found."""

from msgspec import Struct

NO_TIME = "There was no time left to try it. Raise --max-time."  # a step's `reason`


class Edit(Struct):
    """A change to make in a script."""

    file: str
    line: int
    source: str  # the line as it is
    change: str  # what to do there


class TuningStep(Struct):
    """A step that was kept, dropped or left untried."""

    name: str
    kept: bool
    code: str  # its lines of plain torch
    lossy: bool = False  # it lowers the precision
    reason: str = ""  # why it was not kept
    time_ns: float | None = None  # with this step and those above it
    speed_up: float | None = None  # over the steps above it
    interval: tuple[float, float] | None = None  # that speed-up's 95% CI
    edits: list[Edit] = []  # for a script


class Tuning(Struct):
    """The outcome of `tune`. The kept steps come first, in the order of their lines."""

    model: str
    steps: list[TuningStep]
    speed_up: float = 1  # the original's time divided by the tuned time
    # The 95% CI, with an allowance for another process. None if the search was interrupted.
    interval: tuple[float, float] | None = (1, 1)
    baseline_ns: float | None = None
    code: str = ""  # all the kept steps' lines, with their imports
    checked: str = ""  # how the outputs were compared, and how well they agree
    one_off_ns: float = 0  # the time to apply the steps and to compile
    pays_off_after: int | None = None  # the calls or steps that win that time back
    file: str | None = None  # what --keep wrote
    seconds: float = 0  # of the search and the proof
