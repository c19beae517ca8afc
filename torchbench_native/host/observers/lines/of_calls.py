"""Observes the lines of a model that we call ourselves."""

import contextlib
import tempfile

from torchbench_native import protocol
from torchbench_native.host.observers.lines import observer
from torchbench_native.host.observers.lines.workers import LoaderWorkers
from torchbench_native.host.workloads.calls import Calls
from torchbench_native.results.metrics import Metrics
from torchbench_native.spec import ModelSpec


def watch_workers(spec: ModelSpec, undo: contextlib.ExitStack) -> LoaderWorkers | None:
    """Hooks the workers of the spec's data loader, if it has one. Call it before opening that."""
    if spec.work.loader is None:
        return None
    workers = LoaderWorkers(undo.enter_context(tempfile.TemporaryDirectory()))
    undo.enter_context(workers.hook())
    return workers


class _Calls(observer.Workload):
    """A workload's calls, as steps."""

    def __init__(self, calls: Calls, workers: LoaderWorkers | None) -> None:
        self._workload, self._model, self.workers = calls.workload, calls.model, workers
        self.device = calls.model.accelerator.place if calls.model.accelerator else None
        self._is_in_a_call = False

    @property
    def part(self) -> str | None:
        return self._workload.part if self._is_in_a_call else None

    def settle(self) -> observer.Task[None]:
        self._workload.plan_steady_data()
        yield from ()

    def step(self) -> observer.Task[bool]:
        if prepare := self._workload.preparation():
            prepare()
        self._is_in_a_call = True
        self._model.inputs.call.run(1)
        if self._model.accelerator:
            self._model.accelerator.synchronize()
        self._is_in_a_call = False
        yield from ()
        return True


def observe(calls: Calls, workers: LoaderWorkers | None, request: protocol.ObserveLines) -> Metrics:
    with calls.workload.conditions():
        return observer.run_to_the_end(observer.observe(_Calls(calls, workers), request))
