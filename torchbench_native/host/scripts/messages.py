"""What the coordinator and a script's process tell each other, besides protocol.py's requests."""

from dataclasses import dataclass, field
from typing import Literal

from torchbench_native.models.changes import Changes
from torchbench_native.models.checkouts.checkout import Checkout

LAUNCH_VARIABLE = "TORCHBENCH_SCRIPT"  # its value is the folder of this launch
LAUNCH_FILE, REQUESTS, REPLIES, PROCESSES = "launch", "requests", "replies", "processes"
Kind = Literal["optimizer", "backward", "batch", "model", "function"]


@dataclass(frozen=True)
class Anchor:
    """The event that separates one step from the next."""

    kind: Kind
    index: int = 0  # which optimiser or model, in the order of their first use


@dataclass
class Launch:
    """How to treat one launch of a command. Every Python process in it reads this."""

    shared_folder: str
    protects_files: bool
    seed: int
    step_function: tuple[str, str] | None = None  # its file and its name
    checkout: Checkout | None = None
    keeps_freed_memory: bool = False
    tuning: Changes | None = None
    looks_for_a_loop: bool = True
    anchor: Anchor | None = None  # if an earlier launch found it
    length: int | None = None  # how many steps follow the finding of the loop, if that is known


@dataclass
class LoopFound:
    """A process's first message. The process is now held between two steps."""

    process: int
    anchor: Anchor
    first_step_ended_ns: int  # by time.monotonic_ns
    import_ns: int


@dataclass
class Ending:
    """What a process that was never held leaves behind as it exits. Times are monotonic."""

    started_ns: int
    import_ns: int
    first_call_ns: int | None  # of any model
    ended_ns: int
    anchor: Anchor | None  # of a loop that was passed over while waiting for training to start
    torch: str | None
    python: str
    threads: int | None


@dataclass
class Totals:
    """How one process's steps have spent their time so far."""

    steps: int = 0
    step_ns: float = 0
    # For each occasional activity: how often it came, and the time that it added.
    activities: dict[str, tuple[int, float]] = field(default_factory=dict)


@dataclass
class Answer:
    """A held process's reply. `outcome` is None if the script has too few steps left for it."""

    outcome: object
    samples: bytes  # the used part of its sample buffer
    totals: Totals
    steps: int  # since the loop was found
    is_exiting: bool  # the script's own code has ended
