"""An executor for a single replicate, on instances that another executor holds."""

import contextlib
from collections.abc import Sequence

from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler
from torchbench_native.spec import ModelSpec


class AlreadyOpen(Executor):
    """Reuses open samplers, for a short measurement alongside another one."""

    new_processes = new_instances = False

    def __init__(self, specs: Sequence[ModelSpec], samplers: list[Sampler]) -> None:
        super().__init__(specs)
        self._samplers = samplers

    def replicate(self) -> contextlib.AbstractContextManager[list[Sampler]]:
        return contextlib.nullcontext(self._samplers)
