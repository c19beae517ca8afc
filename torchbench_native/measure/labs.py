"""Where replicates run: in the caller's process, or each in a process of its own."""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from torchbench_native._native.tape import TAPE_BYTES
from torchbench_native.measure.pool import Loan, WorkerPool
from torchbench_native.measure.sampler import Sampler
from torchbench_native.measure.workers import Child
from torchbench_native.models.spec import Factory, ModelFile, ModelSpec

if TYPE_CHECKING:
    from torchbench_native.measure.host import Host


class Lab(Protocol):
    specs: Sequence[ModelSpec]
    new_processes: bool  # for each replicate
    new_instances: bool  # of the models. If not, it yields the same samplers again.
    # Called now and then while a worker is busy. Not for a lab that takes samples.
    meanwhile: Callable[[], None] | None

    def replicate(self) -> contextlib.AbstractContextManager[list[Sampler]]: ...
    def seconds(self) -> float: ...


class LocalLab(contextlib.ExitStack):
    """Leaving it puts the caller's models and global state back as they were."""

    new_processes = False
    meanwhile: Callable[[], None] | None = None
    seconds = staticmethod(time.monotonic)

    def __init__(self, specs: Sequence[ModelSpec]) -> None:
        super().__init__()
        self.specs = specs
        self._samplers: list[Sampler] = []
        self._host: Host | None = None
        # Two instances differ by where their memory lies, which new ones average out.
        files = all(
            isinstance(spec.source, ModelFile) and spec.job == "time" and not spec.compile
            for spec in specs
        )
        self.new_instances = files and len(specs) > 1
        self.callback(self._close_host)

    def _close_host(self) -> None:
        if self._host is not None:
            self._host.close()

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        if self.new_instances or not self._samplers:
            from torchbench_native._native import core  # noqa: F401  (explains a missing torch)
            from torchbench_native.measure.host import Host

            tape, count = bytearray(TAPE_BYTES), len(self.specs)
            self._close_host()
            self._host = host = Host(tape, shared=count > 1, callers=True)
            order = random.SystemRandom().sample(range(count), count * self.new_instances)
            opened = {i: host.open_forward(self.specs[i]) for i in order or range(count)}
            self._samplers = [Sampler(host, tape, opened[index]) for index in range(count)]
        yield self._samplers


def from_several_folders(specs: Sequence[ModelSpec]) -> bool:
    """Two checkouts have modules of the same names, of which one process would import only one."""
    return len({spec.source.home for spec in specs if isinstance(spec.source, Factory)}) > 1


class WorkerLab(contextlib.ExitStack):
    """Models share a process where they can, since they then share its noise too."""

    new_processes = new_instances = True
    meanwhile: Callable[[], None] | None = None
    seconds = staticmethod(time.monotonic)

    def __init__(
        self,
        specs: Sequence[ModelSpec],
        phase: str,
        timeout: float | None,
        isolate: bool = False,
        pool: WorkerPool | None = None,
    ) -> None:
        super().__init__()
        self.specs, self._phase, self._timeout = specs, phase, timeout
        # One load's leftovers in malloc would speed the other's up.
        self._isolate = isolate or phase == "load" or from_several_folders(specs)
        self._pool = pool or WorkerPool(most_idle=0)
        self._loans: dict[Hashable, Loan] = {}
        self._kept: list[Sampler] = []

    def _key(self, index: int) -> Hashable:
        spec = self.specs[index]
        return index if self._isolate else (spec.python, spec.imports, spec.libraries)

    def __enter__(self) -> WorkerLab:
        """The workers import torch while the caller checks the files."""
        groups: dict[Hashable, list[ModelSpec]] = {}
        for index, spec in enumerate(self.specs):
            groups.setdefault(self._key(index), []).append(spec)
        try:
            for key, specs in groups.items():
                self._loans[key] = self.enter_context(self._pool.lend(specs, self._timeout))
        except BaseException:
            self.close()
            raise
        return self

    @contextlib.contextmanager
    def replicate(self) -> Iterator[list[Sampler]]:
        if self._kept:
            yield self._kept
            return
        workers = {key: loan.ready() for key, loan in self._loans.items()}
        # Changing the thread count drops oneDNN's caches, so each count gets its own process.
        places = [(self._key(index), spec.threads) for index, spec in enumerate(self.specs)]
        children: dict[Hashable, Child] = {}
        samplers = {}
        # The order decides where each model's memory lies, which must favour none of them.
        for index in random.SystemRandom().sample(range(len(places)), len(places)):
            spec, worker = self.specs[index], workers[self._key(index)]
            if places[index] not in children:
                child = children[places[index]] = worker.spawn()
                child.sleeps_between_calls = len(set(places)) > 1
                child.meanwhile = self.meanwhile
                child.start(shared=places.count(places[index]) > 1)
            host = children[places[index]].host(spec.name)
            opened = host.open_load(spec) if self._phase == "load" else host.open_forward(spec)
            self._loans[self._key(index)].learn(opened)
            samplers[index] = Sampler(host, worker.tape, opened)
        ordered = [samplers[index] for index in range(len(places))]
        self._kept = [] if self.new_processes else ordered
        yield ordered
        for child in children.values() if self.new_processes else ():
            child.end()
