"""Runs each sample in a new process, with the model's file evicted from the page cache."""

import contextlib
import functools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from torchbench_native import system
from torchbench_native.processes import weight_files
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.sampler import Sampler, Samples
from torchbench_native.processes.worker import Worker
from torchbench_native.protocol import ColdPhases, GetColdPhases, OpenCalls, Opened
from torchbench_native.results.workloads import UNTIL_FIRST_ANSWER
from torchbench_native.spec import ModelSpec

_STEADY_CALLS, _STEADY_NS = 10, 0.2e9


@dataclass
class ColdSample:
    """One cold start. `cold` has every phase, from the interpreter's start to its exit."""

    opened: Opened
    cold: ColdPhases
    steady: list[float]
    still_cached: dict[str, float | None]  # for each file, the share that was not evicted
    exited: bool


class ColdSampler(Sampler):
    """A sampler whose samples are the times from a new process to its first output."""

    def __init__(self, spec: ModelSpec, worker: Worker, after_import: bool) -> None:
        # Sampler.__init__ is skipped, because no instance outlives a sample.
        Samples.__init__(self, Opened())
        self.spec, self._worker, self._after_import = spec, worker, after_import
        self.starts: list[ColdSample] = []

    @functools.cached_property
    def files(self) -> list[str]:
        """The files that the weights are read from."""
        source = self.spec.source
        named = [each.path for each in source.weights.parts] if source.weights else []
        found = weight_files.find(self.spec, self._worker) if source.reads_own_files else []
        return named + [path for path in found if path not in map(os.path.realpath, named)]

    def take(self, count: int, warmup: bool = False, budget_ns: float | None = None) -> list[float]:
        return [self._start().cold.nanoseconds["cold_start"] for _ in range(count)]

    def finish(self, first: bool) -> None:
        """Does nothing, because each process has already ended."""

    def _start(self) -> ColdSample:
        spec = self.spec
        still_cached = {path: system.evict(path) for path in self.files if os.path.exists(path)}
        began = time.monotonic_ns()  # this clock is shared by every process on the machine
        child = self._worker.spawn(fresh=not self._after_import)
        stamps, ready = child.start(spec), time.monotonic_ns()
        if stamps["compiled"]:  # building the extension is not part of a cold start
            child.end()
            return self._start()
        opened = child.load(spec, f"Loading {spec.name}")
        ask, calls, steady = child.asker(spec.name), {}, []
        if callable_model := ask(OpenCalls(), opened.handle):
            sampler = Sampler(ask, self._worker.buffer, callable_model)
            calls["first_forward"], calls["second_forward"] = sampler.take(2, warmup=True)
            steady = sampler.take(0 if self._after_import else _STEADY_CALLS, budget_ns=_STEADY_NS)
            calls["steady"] = sum(steady)
        ending, cold = time.monotonic_ns(), ask(GetColdPhases(), opened.handle)
        if self._after_import:
            child.end()
        exited = self._after_import or child.exit()
        phases, ended = cold.nanoseconds, time.monotonic_ns()
        phases |= calls
        if not self._after_import:
            phases["interpreter"] = stamps["started"] - began
            phases["import"] = stamps["torch_imported"] - stamps["started"]
            phases["harness"] += ready - stamps["torch_imported"]
        phases["cold_start"] = sum(phases.get(phase, 0) for phase in UNTIL_FIRST_ANSWER)
        phases |= {"exit": ended - ending, "wall": ended - began}
        self.starts.append(ColdSample(opened, cold, steady, still_cached, exited))
        return self.starts[-1]


class Cold(Executor):
    """Measures cold starts.

    With `after_import`, each start forks a worker that has imported only torch, and ends after the
    second call.
    """

    def __init__(self, specs: Sequence[ModelSpec], worker: Worker, after_import: bool) -> None:
        super().__init__(specs)
        self.samplers = [ColdSampler(spec, worker, after_import) for spec in specs]

    def replicate(self) -> contextlib.AbstractContextManager[list[Sampler]]:
        return contextlib.nullcontext([*self.samplers])
