"""Each replicate runs in forks of a worker that has imported torch."""

import contextlib
import os
import random
from collections.abc import Hashable, Iterator, Sequence

from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.pool import ForkServer, WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.processes.worker import Child
from torchbench_native.spec import ModelSpec


def from_several_folders(specs: Sequence[ModelSpec]) -> bool:
    """Two checkouts have modules of the same names, of which one process would import only one."""
    modules = filter(None, (spec.source.code for spec in specs))
    folders = {os.path.dirname(each) if each.endswith(".py") else os.getcwd() for each in modules}
    return len(folders) > 1


class Forked(Executor):
    """Models share a process where they can, since they then share its noise too."""

    def __init__(
        self,
        specs: Sequence[ModelSpec],
        timeout: float | None,
        pool: WorkerPool | None = None,
        isolate: bool = False,
    ) -> None:
        super().__init__(specs)
        pool = pool or WorkerPool(most_idle=0)
        # One load's leftovers in malloc would speed the other's up.
        isolate = isolate or not specs[0].workload.calls_model or from_several_folders(specs)
        self._worker_keys: list[Hashable] = [
            index if isolate else (each.python, each.imports, each.libraries)
            for index, each in enumerate(spec.process for spec in specs)
        ]
        self._servers: dict[Hashable, ForkServer] = {}
        self._kept: list[Sampler] = []
        self._importing_seconds = 0.0
        # The workers import torch while the caller checks the files.
        with contextlib.ExitStack() as started:
            for key in dict.fromkeys(self._worker_keys):
                server = pool.fork_server(self._specs_with(key, self._worker_keys), timeout)
                self._servers[key] = started.enter_context(server)
            self.push(started.pop_all())

    def _specs_with(self, key: Hashable, keys: Sequence[Hashable]) -> list[ModelSpec]:
        return [spec for spec, own in zip(self.specs, keys, strict=True) if own == key]

    def seconds(self) -> float:
        """Without the workers' imports, which would pass for the cost of every set-up."""
        return super().seconds() - self._importing_seconds

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        if self._kept:
            yield self._kept
            return
        began = self.seconds()
        workers = {key: server.ready() for key, server in self._servers.items()}
        self._importing_seconds += self.seconds() - began
        # Changing the thread count drops oneDNN's caches, so each count gets its own process.
        places = [*zip(self._worker_keys, (s.process.threads for s in self.specs), strict=True)]
        children: dict[Hashable, Child] = {}
        samplers = {}
        # The order decides where each model's memory lies, which must favour none of them.
        for index in random.SystemRandom().sample(range(len(places)), len(places)):
            spec, key, place = self.specs[index], self._worker_keys[index], places[index]
            if place not in children:
                child = children[place] = workers[key].spawn()
                child.sleeps_between_calls, child.meanwhile = len(set(places)) > 1, self.meanwhile
                child.start(*self._specs_with(place, places))
            samplers[index] = children[place].open(spec)
            self._servers[key].learn(samplers[index].opened)
        ordered = [samplers[index] for index in range(len(places))]
        self._kept = [] if self.new_processes else ordered
        yield ordered
        if self.new_processes:
            for child in children.values():
                child.end()
