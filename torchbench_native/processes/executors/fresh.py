"""Runs each replicate in a new interpreter."""

import contextlib
from collections.abc import Iterator

from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler
from torchbench_native.processes.worker import Child, Worker
from torchbench_native.spec import ModelSpec


class Fresh(Executor):
    """Runs loads in new interpreters. A fork would slow the first load with copy-on-write."""

    def __init__(self, spec: ModelSpec, worker: Worker) -> None:
        super().__init__([spec])
        self._worker = worker
        # The first child imports torch while the caller checks the file.
        self._first: Child | None = worker.spawn(fresh=True)

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        spec, child = self.specs[0], self._first or self._worker.spawn(fresh=True)
        self._first = None
        child.start(spec)
        yield [child.open(spec, f"Loading {spec.name}")]
        child.end()
