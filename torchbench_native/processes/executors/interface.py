"""What an executor must do."""

import contextlib
import time
from collections.abc import Callable, Sequence

from torchbench_native.processes.sampler import Sampler
from torchbench_native.spec import ModelSpec


class Executor(contextlib.ExitStack):
    """Opens models for one replicate after another. Leaving it ends all that it started."""

    new_processes = True  # for each replicate
    new_instances = True  # of the models. If not, it yields the same samplers again.
    # Called now and then while a worker is busy. Not for one that takes samples.
    meanwhile: Callable[[], None] | None = None

    def __init__(self, specs: Sequence[ModelSpec]) -> None:
        super().__init__()
        self.specs = specs

    def replicate(self) -> contextlib.AbstractContextManager[list[Sampler]]:
        """A sampler for each spec, in order."""
        raise NotImplementedError

    def seconds(self) -> float:
        return time.monotonic()
