"""Each replicate runs in forks of a worker that has imported torch."""

from __future__ import annotations

import contextlib
import os
import random
from collections.abc import Hashable, Iterator, Sequence

from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.pool import ForkServer, WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.processes.worker import Child
from torchbench_native.protocol import Open
from torchbench_native.spec import ModelSpec


def from_several_folders(specs: Sequence[ModelSpec]) -> bool:
    """Two checkouts have modules of the same names, of which one process would import only one."""
    modules = filter(None, (spec.source.code for spec in specs))
    return (
        len({os.path.dirname(each) if each.endswith(".py") else os.getcwd() for each in modules})
        > 1
    )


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
        self._timeout, self._pool = timeout, pool or WorkerPool(most_idle=0)
        # One load's leftovers in malloc would speed the other's up.
        isolate = isolate or not specs[0].workload.calls_model or from_several_folders(specs)
        self._worker_keys: list[Hashable] = [
            index if isolate else (each.python, each.imports, each.libraries)
            for index, each in enumerate(spec.process for spec in specs)
        ]
        self._servers: dict[Hashable, ForkServer] = {}
        self._kept: list[Sampler] = []

    def _specs_with(self, key: Hashable, keys: Sequence[Hashable]) -> list[ModelSpec]:
        return [spec for spec, own in zip(self.specs, keys, strict=True) if own == key]

    def __enter__(self) -> Forked:
        """The workers import torch while the caller checks the files."""
        with contextlib.ExitStack() as started:
            for key in dict.fromkeys(self._worker_keys):
                server = self._pool.fork_server(
                    self._specs_with(key, self._worker_keys), self._timeout
                )
                self._servers[key] = started.enter_context(server)
            self.enter_context(started.pop_all())
        return self

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        if self._kept:
            yield self._kept
            return
        workers = {key: server.ready() for key, server in self._servers.items()}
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
            ask = children[place].asker(spec.name)
            samplers[index] = Sampler(ask, workers[key].buffer, ask(Open(spec)))
            self._servers[key].learn(samplers[index].opened)
        ordered = [samplers[index] for index in range(len(places))]
        self._kept = [] if self.new_processes else ordered
        yield ordered
        if self.new_processes:
            for child in children.values():
                child.end()
