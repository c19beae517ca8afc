"""Runs replicates in the current process."""

import contextlib
import random
from collections.abc import Iterator, Sequence

from torchbench_native._native.sample_buffer import BUFFER_BYTES
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import Open
from torchbench_native.spec import ModelSpec


class InProcess(Executor):
    """Runs models in this process, and restores them and the global state on exit."""

    new_processes = False

    def __init__(self, specs: Sequence[ModelSpec], callers: bool = True) -> None:
        super().__init__(specs)
        self._callers, self._samplers = callers, list[Sampler]()
        # Where an instance's memory lies affects its speed. New instances in each replicate average
        # that out.
        self.new_instances = len(specs) > 1 and all(
            s.source.file and not s.observer and not s.runtime_options.compile for s in specs
        )

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        if self.new_instances or not self._samplers:
            from torchbench_native._native import core  # noqa: F401  (explains a missing torch)
            from torchbench_native.host.host import Host

            buffer, order = bytearray(BUFFER_BYTES), list(range(len(self.specs)))
            self.close()  # closes the previous replicate's host
            host = Host(buffer, len(order) > 1, self._callers)
            self.callback(host.close)
            if self.new_instances:
                random.SystemRandom().shuffle(order)
            opened = {index: host.ask(Open(self.specs[index])) for index in order}
            self._samplers = [Sampler(host.ask, buffer, opened[index]) for index in sorted(order)]
        yield self._samplers
