"""Each replicate runs in forks of a worker that has imported torch.

Forks share the worker's address layout, so variation from that is not sampled. For that reason two
revisions are forked from one worker: two workers would differ for good.
"""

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


def _worker_keys(specs: Sequence[ModelSpec], isolate: bool) -> list[Hashable]:
    """Models with equal keys are forked from one worker."""
    if specs[0].checkout and not isolate:
        # Each imports its code after the fork. Two workers would differ for good in their address
        # layout, which no number of replicates could average out.
        return [spec.process.python for spec in specs]
    # One load's leftovers in malloc would speed the other's up.
    if isolate or not specs[0].workload.calls_model or from_several_folders(specs):
        return list(range(len(specs)))
    return [(s.process.python, s.process.imports, s.process.libraries) for s in specs]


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
        self._worker_keys = _worker_keys(specs, isolate)
        self._servers: dict[Hashable, ForkServer] = {}
        self._kept: list[Sampler] = []
        self._importing_seconds = 0.0
        self._is_first = True
        # The workers import torch while the caller checks the files.
        with contextlib.ExitStack() as started:
            for key in dict.fromkeys(self._worker_keys):
                server = pool.fork_server(self._specs_with(key, self._worker_keys), timeout)
                self._servers[key] = started.enter_context(server)
            self.push(started.pop_all())

    def _specs_with(self, key: Hashable, keys: Sequence[Hashable]) -> list[ModelSpec]:
        return [spec for spec, own in zip(self.specs, keys, strict=True) if own == key]

    def _place(self, index: int) -> Hashable:
        """Models with equal places share a process. The others are stopped while it works."""
        spec = self.specs[index]
        if spec.runtime.has_own_threads:
            return index
        # Changing the thread count drops oneDNN's caches.
        return self._worker_keys[index], spec.process.threads, spec.checkout

    def seconds(self) -> float:
        """Without the workers' imports, which would pass for the cost of every set-up."""
        return super().seconds() - self._importing_seconds

    def _open_models(self, children: dict[Hashable, Child], may_start_again: bool) -> list[Sampler]:
        began = self.seconds()
        workers = {key: server.ready() for key, server in self._servers.items()}
        self._importing_seconds += self.seconds() - began
        places = [self._place(index) for index in range(len(self.specs))]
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
            if may_start_again and spec.checkout and self._servers[key].has_more_to_import:
                # Start again from a worker that has its libraries, so that no other side waits.
                while children:
                    children.popitem()[1].end()
                return self._open_models(children, may_start_again=False)
        return [samplers[index] for index in range(len(places))]

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        if self._kept:
            yield self._kept
            return
        children: dict[Hashable, Child] = {}
        samplers = self._open_models(children, may_start_again=self._is_first)
        self._is_first = False
        self._kept = [] if self.new_processes else samplers
        yield samplers
        if self.new_processes:
            for child in children.values():
                child.end()
