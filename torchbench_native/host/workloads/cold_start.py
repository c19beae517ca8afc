"""The part of a cold start that runs in the host, from the format's imports onwards."""

import sys
import time
from typing import Any

from torchbench_native import system
from torchbench_native._native import core, sample_buffer
from torchbench_native.errors import NoInputsError
from torchbench_native.host import opening
from torchbench_native.host.devices import accelerators
from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.opened_model import Handling
from torchbench_native.host.workloads.calls import Calls
from torchbench_native.models.diagnosis import explained
from torchbench_native.protocol import (
    ColdPhases,
    Findings,
    GetColdPhases,
    OpenCalls,
    Opened,
    Request,
)
from torchbench_native.results.contents import Settings
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import FORWARD
from torchbench_native.spec import ModelSpec


class ColdStart(Instance):
    """Times the imports and the load of a new process. Both happen in the constructor."""

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        self._spec, self._context, device = spec, context, spec.runtime_options.device
        self._resident = system.status_bytes("VmRSS") if system.reset_peak_memory() else None
        start = time.monotonic_ns()
        opening.import_dependencies(spec)
        imported = time.monotonic_ns()
        opening.prepare(spec, context)
        prepared = time.monotonic_ns()
        loader, known, was_started = spec.loader(), len(sys.modules), accelerators.started()
        load = core.python_call(loader.load)
        load.keep_next_output()
        with explained(spec.source.file):
            core.record(load, context.buffer, 1, device=accelerators.load_timer(device))
        self._model = load.take_output()
        (load_ns,) = sample_buffer.read_samples(context.buffer)["elapsed"]
        self._phases = {"format_import": float(imported - start), "load": load_ns}
        if accelerators.is_accelerator(device):
            self._phases["device_start"] = prepared - imported
        settings: Settings = {"runtime": spec.runtime.name, "loader": loader.call, "device": device}
        settings |= loader.settings
        notices = loader.notices() + opening.first_load_notices(spec, known, was_started)
        self._findings = Findings(notices=notices, settings=settings)

    def _open_calls(self) -> Opened | None:
        spec, phases, began = self._spec, self._phases, time.monotonic_ns()
        try:
            spec.require_runnable()
            handling = Handling(protects_state=False, looks_for_a_cache=False)
            loaded = opening.Loaded(self._model)
            calls = Calls(spec.changed(workload=FORWARD), self._context, loaded, handling)
            self._findings.settings |= calls.settings
        except NoInputsError as error:
            if spec.work.inputs.given:
                raise
            message = f"The cold start was measured only up to the load: {error.cause}"
            self._findings.notices.insert(0, Notice("no_forward", message, error.advice))
            return None
        finally:
            phases["harness"] = time.monotonic_ns() - began
        phases["load"] += calls.model.converting_ns
        phases["harness"] -= calls.model.converting_ns
        return self._context.add(calls)

    def answer(self, request: Request[Any]) -> object:
        match request:
            case OpenCalls():
                return self._open_calls()
            case GetColdPhases():
                # The peak rise in resident memory since the load began.
                peak = self._resident and max(0, system.status_bytes("VmHWM") - self._resident)
                return ColdPhases(self._phases, peak, self._findings)
        return super().answer(request)
