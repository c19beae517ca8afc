"""Implements `profile` for a runtime that times its operators itself."""

import tempfile
from dataclasses import dataclass
from typing import Any

from torchbench_native import protocol
from torchbench_native._native import sample_buffer
from torchbench_native.host import opening
from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.observers.interface import Observer, handling_for
from torchbench_native.host.workloads.calls import Calls
from torchbench_native.models.diagnosis import explained
from torchbench_native.results.layers.tables import Row, Tables
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec


@dataclass
class _Profiled(Instance):
    """The copy of the model that has the profiler on. Rows are shares of its total call time."""

    calls: Calls
    buffer: sample_buffer.SampleBuffer
    count: int = 0
    total_ns: float = 0

    def record(self, request: protocol.Record) -> protocol.Usage:
        usage = self.calls.record(request)
        samples = sample_buffer.read_samples(self.buffer)["elapsed"]
        self.count += len(samples) * usage.batch
        self.total_ns += sum(samples)
        return usage


def _row(path: str, kind: str, calls: float, own_ns: float, total_ns: float, whole: float) -> Row:
    calls = int(calls) if calls == int(calls) else calls
    times = {"self_ns": own_ns, "total_ns": total_ns, "share": total_ns / whole}
    return {"path": path, "type": kind, "calls": calls, **times}


class OperatorTimes(Observer):
    """Profiles operators with the runtime's profiler. As in Layers, its own calls are plain."""

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        opening.prepare(spec, context)
        folder, file = context.undo.enter_context(tempfile.TemporaryDirectory()), spec.source.file
        assert file is not None
        with explained(file):
            self._profiler = spec.runtime.own_profiler(file, spec.runtime_options, folder)
        super().__init__(spec, context, opening.Loaded(self._profiler.plain))
        calls = Calls(spec, context, opening.Loaded(self._profiler.profiled), handling_for(spec))
        self._context, self._profiled = context, _Profiled(calls, context.buffer)

    def _tables(self, limits: bool) -> Tables:
        found = self._profiler.operators(self._profiled.count)
        inside = sum(each.ns for each in found)
        whole = max(inside, self._profiled.total_ns / self._profiled.count)
        rows = [_row(e.name, "operator", e.calls, e.ns, e.ns, whole) for e in found]
        root = _row("", self.spec.source.format.title, 1, whole - inside, whole, whole)
        message = (
            f"The rows are the operators, some of them fused, that {self.spec.runtime.name} ran "
            "for "
        )
        message += f"{self.spec.name}. The times come from that runtime's own profiler."
        advice = "For modules, arithmetic and memory, profile the model that it was made from."
        tables = Tables([root, *rows], rows, notices=[Notice("no_module_paths", message, advice)])
        tables.metrics = {"rows": "operators", "between_operators_ns": whole - inside}
        if limits:
            message = f"--limits has no effect: the arithmetic of {self.spec.name} is not known."
            tables.notices.append(Notice("ignored_flag", message, "Leave it out."))
        return tables

    def answer(self, request: protocol.Request[Any]) -> object:
        match request:
            case protocol.OpenObserved():
                return self._context.add(self._profiled)
            case protocol.CountCall():
                return False
            case protocol.ForgetTimes():
                self._profiler.forget(self._profiled.count)
                self._profiled.count, self._profiled.total_ns = 0, 0
                return None
            case protocol.GetTables():
                return self._tables(request.limits)
        return super().answer(request)
