"""The interface of an executor."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from torchbench_native.processes.sampler import Sampler
from torchbench_native.spec import ModelSpec

Outcome = TypeVar("Outcome")


class Executor(contextlib.ExitStack):
    """Opens models for one replicate after another, and ends everything it started on exit."""

    new_processes = True  # whether each replicate gets new processes
    new_instances = True  # if False, every replicate yields the same samplers
    has_costly_replicates = False  # each starts a program, so a comparison can afford few
    ranks = 1  # the number of torchrun processes that run each model together
    # Called periodically while a worker is busy, except while it is taking samples.
    meanwhile: Callable[[], None] | None = None

    def __init__(self, specs: Sequence[ModelSpec]) -> None:
        super().__init__()
        self.specs = specs

    def replicate(self) -> contextlib.AbstractContextManager[list[Sampler]]:
        """A context manager that yields a sampler for each spec, in order."""
        raise NotImplementedError

    def lead(self, measure: Callable[[], Outcome]) -> Outcome:
        """Runs a measurement. With several ranks, the first runs it and all get its outcome."""
        return measure()

    def seconds(self) -> float:
        return time.monotonic()
