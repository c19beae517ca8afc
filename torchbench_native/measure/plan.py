"""How much to measure, and when to stop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from torchbench_native.errors import UsageError
from torchbench_native.models.spec import whole_number

MOST_ITERATIONS = 10_000_000
MOST_PROCESSES = 1000
DEFAULT_LOADS = 10
DEFAULT_TIMEOUT = 600.0
DEFAULT_TRACE_FOLDER = "traces"
RUN_SECONDS, COMPARE_SECONDS, PROFILE_SECONDS = 4, 10, 3
# With no --max-time, a slow model may take this long to reach the fewest replicates.
PATIENCE_SECONDS = 60
USUAL_MARGIN = USUAL_PRECISION = 0.01
# Where its memory happens to lie can make one instance of a model this much slower than another.
INSTANCE_MARGIN = 0.05
_LONGEST_SECONDS = 1_000_000

# Called with the share that is done, only while no sample is being taken.
Progress = Callable[[float], None]


def _quiet(_done: float) -> None:
    pass


def _positive(name: str, value: object, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise UsageError(f"{name} is {value!r}.", "Give a number.")
    if not 0 < value <= most:
        raise UsageError(f"{name} is {value:g}.", f"Give a number above 0, and at most {most:,}.")


@dataclass(frozen=True)
class Plan:
    iterations: int | None = None
    warmup: int | None = None
    processes: int | None = None
    max_time: float | None = None
    precision: float = USUAL_PRECISION
    margin: float = USUAL_MARGIN
    gate: float | None = None
    timeout: float | None = DEFAULT_TIMEOUT
    progress: Progress = _quiet
    family: int = 1  # how many verdicts, here and elsewhere, share the 5% chance of an error

    def __post_init__(self) -> None:
        # These two sentences are those of PyTorch's own benchmark binaries.
        for runs, count in (("main", self.iterations), ("warm up", self.warmup)):
            if isinstance(count, int) and count < 0:
                raise UsageError(f"Number of {runs} runs should be non negative, provided {count}.")
            if count is not None:
                whole_number(f"The number of {runs} runs", count, 0, MOST_ITERATIONS)
        if self.processes is not None:
            whole_number("processes", self.processes, 1, MOST_PROCESSES)
        for name, seconds in (("max_time", self.max_time), ("timeout", self.timeout)):
            if seconds is not None:
                _positive(name, seconds, _LONGEST_SECONDS)
        _positive("precision", self.precision, 1)
        _positive("margin", self.margin, 1)
        if self.gate is not None:
            # Below the usual margin, two copies of one model could trip it.
            object.__setattr__(self, "gate", max(self.gate, min(self.margin, USUAL_MARGIN)))


def shares(total: int, parts: int, cycle: int) -> list[int]:
    """Splits a count evenly, in whole cycles of the shapes so that none is left unsampled."""
    cycles, rest = divmod(total, cycle)
    parts = max(1, min(parts, cycles))
    counts = [(cycles // parts + (index < cycles % parts)) * cycle for index in range(parts)]
    counts[-1] += rest
    return counts
