"""What an executor must do."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from torchbench_native.processes.sampler import Sampler
from torchbench_native.spec import ModelSpec

Outcome = TypeVar("Outcome")


class Executor(contextlib.ExitStack):
    """Opens models for one replicate after another. Leaving it ends all that it started."""

    new_processes = True  # for each replicate
    new_instances = True  # of the models. If not, it yields the same samplers again.
    ranks = 1  # the processes of torchrun that run each model together
    # Called now and then while a worker is busy. Not for one that takes samples.
    meanwhile: Callable[[], None] | None = None

    def __init__(self, specs: Sequence[ModelSpec]) -> None:
        super().__init__()
        self.specs = specs

    def replicate(self) -> contextlib.AbstractContextManager[list[Sampler]]:
        """A sampler for each spec, in order."""
        raise NotImplementedError

    def lead(self, measure: Callable[[], Outcome]) -> Outcome:
        """Runs a measurement. With several ranks, the first runs it and all get its outcome."""
        return measure()

    def seconds(self) -> float:
        return time.monotonic()
