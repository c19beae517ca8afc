"""Runs each replicate in forks of a worker that has imported torch.

Each fork shuffles its heap, so the variation due to malloc is sampled. The addresses of code are
the worker's, so two revisions are forked from the same worker: separate ones would add a bias.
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
    """Whether the models' code is in several folders, whose modules may have the same names."""
    modules = filter(None, (spec.source.code for spec in specs))
    folders = {os.path.dirname(each) if each.endswith(".py") else os.getcwd() for each in modules}
    return len(folders) > 1


def _worker_keys(specs: Sequence[ModelSpec], isolate: bool) -> list[Hashable]:
    """Returns a key for each model. Models with equal keys are forked from the same worker."""
    if specs[0].checkout and not isolate:
        # Each revision imports its code after the fork. Two workers would have permanently
        # different address layouts, which no number of replicates could average out.
        return [spec.process.python for spec in specs]
    # Loads get separate workers, because memory that one load leaves in malloc would speed up the
    # other.
    if isolate or not specs[0].workload.calls_model or from_several_folders(specs):
        return list(range(len(specs)))
    return [(s.process.python, s.process.imports, s.process.libraries) for s in specs]


class Forked(Executor):
    """Runs models in forked processes, shared where possible so that they share noise too."""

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
        """Returns a key for the model's process. Other processes are paused while one works."""
        spec = self.specs[index]
        if spec.runtime.has_own_threads or spec.tuning:
            return index
        # Changing the thread count drops oneDNN's caches.
        return self._worker_keys[index], spec.process.threads, spec.checkout

    def seconds(self) -> float:
        """The clock without the workers' import time, which would inflate each set-up's cost."""
        return super().seconds() - self._importing_seconds

    def _open_models(self, children: dict[Hashable, Child], may_start_again: bool) -> list[Sampler]:
        began = self.seconds()
        workers = {key: server.ready() for key, server in self._servers.items()}
        self._importing_seconds += self.seconds() - began
        places = [self._place(index) for index in range(len(self.specs))]
        samplers = {}
        # The order is random, because it decides where each model's memory lies, which must not
        # favour any model.
        for index in random.SystemRandom().sample(range(len(places)), len(places)):
            spec, key, place = self.specs[index], self._worker_keys[index], places[index]
            if place not in children:
                child = children[place] = workers[key].spawn()
                child.sleeps_between_calls = len(set(places)) > 1 or spec.tuning is not None
                child.meanwhile = self.meanwhile
                child.start(*self._specs_with(place, places))
            samplers[index] = children[place].open(spec)
            self._servers[key].learn(samplers[index].opened)
            if may_start_again and spec.checkout and self._servers[key].has_more_to_import:
                # Start again from a worker that has imported the libraries, so that the other
                # revisions need not.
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
