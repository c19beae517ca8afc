"""Holds the models of one process, and times them when a coordinator asks."""

from __future__ import annotations

import contextlib
import importlib
import platform
import sys
import time
from typing import TYPE_CHECKING, Any, cast

import torch

from torchbench_native._native import core
from torchbench_native._native.tape import Tape, read_tape
from torchbench_native.measure import devices, meters
from torchbench_native.measure.forward_subject import ForwardSubject
from torchbench_native.measure.load_subject import LoadSubject, device_notices
from torchbench_native.measure.sampler import Findings, Opened, Recorded, ReplicaLog
from torchbench_native.models import loaders, outputs, state
from torchbench_native.models.spec import ModelFile, ModelSpec
from torchbench_native.results.notices import Notice
from torchbench_native.results.tables import Tables

if TYPE_CHECKING:
    from torchbench_native.measure.layer_subject import LayerSubject, ObservedSubject
    from torchbench_native.measure.plan import Plan
    from torchbench_native.measure.trace_subject import TraceSubject

# By job. Each is imported only when it is needed, which a plain timing would otherwise wait for.
_SUBJECTS = {
    "time": "forward_subject.ForwardSubject",
    "count": "layer_subject.LayerSubject",
    "profile": "layer_subject.LayerSubject",
    "trace": "trace_subject.TraceSubject",
    "check": "formats.workshop.Workshop",
}


def subject_for(spec: ModelSpec) -> type[ForwardSubject]:
    module, _, name = _SUBJECTS[spec.job].rpartition(".")
    kind: type[ForwardSubject] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return kind


def torch_environment() -> dict[str, Any]:
    return {
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "threads": torch.get_num_threads(),
    }


def _global_switches() -> dict[str, object]:
    return {
        "the default dtype": torch.get_default_dtype(),
        "mkldnn.enabled": torch.backends.mkldnn.enabled,
        "cudnn.enabled": torch.backends.cudnn.enabled,
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "matmul precision": torch.backends.cuda.matmul.fp32_precision,
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "the attention fast path": torch.backends.mha.get_fastpath_enabled(),
    }


class Host:
    def __init__(self, tape: Tape, shared: bool = False, callers: bool = False) -> None:
        """`shared`: several models will take turns here. `callers`: this is the user's process."""
        self._tape, self._shared, self._callers = tape, shared, callers
        self._subjects: list[LoadSubject | ForwardSubject | ObservedSubject] = []
        self._threads = torch.get_num_threads()
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(state.globals_kept())
        self._undo.enter_context(devices.random_state_kept())

    def close(self) -> None:
        self._undo.close()
        self._subjects.clear()

    def _prepare(self, spec: ModelSpec) -> None:
        loaders.import_dependencies(spec)
        loaders.check_device(spec)
        if (threads := spec.threads or self._threads) != torch.get_num_threads():
            torch.set_num_threads(threads)

    def _add(self, subject: LoadSubject | ForwardSubject, spec: ModelSpec) -> Opened:
        self._subjects.append(subject)
        handle = len(self._subjects) - 1
        settings = subject.settings | spec.construction
        return Opened(handle, torch_environment(), settings, core.clock_granularity_ns())

    def open_load(self, spec: ModelSpec) -> Opened:
        self._prepare(spec)
        return self._add(LoadSubject(spec), spec)

    def open_forward(self, spec: ModelSpec) -> Opened:
        self._prepare(spec)
        switches, known = _global_switches(), set(sys.modules)
        if not self._callers:  # for weights that a factory draws on the device
            devices.seed_all(spec.seed)
        loader = loaders.loader_for(spec)
        with loaders.explained(spec.source):
            loaded = loader.load()
        opened = self._open_loaded(spec, loaded, cold=False)
        opened.notices += loader.notices()
        opened.imported = [name for name in list(sys.modules) if name not in known]
        changed = [name for name, value in _global_switches().items() if switches[name] != value]
        if changed and self._shared:
            message = f"Building {spec.name} changed {', '.join(changed)} for every candidate."
            opened.notices.append(Notice("shared_process", message, "Add --isolate."))
        return opened

    def _open_loaded(self, spec: ModelSpec, loaded: Any, cold: bool) -> Opened:
        with torch.inference_mode(False):
            protect = self._callers and not isinstance(spec.source, ModelFile)
            subject = subject_for(spec)(spec, loaded, self._undo, cold, protect)
        opened = self._add(subject, spec)
        turns = subject.feed.turns
        opened.shapes = [str(turn) for turn in turns] if len(turns) > 1 else []
        opened.fingerprint, opened.converting_ns = subject.feed.fingerprint, subject.converting_ns
        return opened

    def load_cold(self, spec: ModelSpec) -> tuple[Opened, dict[str, float]]:
        """Loads once and keeps the model. Returns the nanoseconds of each phase."""
        self._resident = meters.status_bytes("VmRSS") if meters.reset_peak_memory() else None
        start = time.monotonic_ns()
        loaders.import_dependencies(spec)
        imported = time.monotonic_ns()
        self._prepare(spec)
        prepared = time.monotonic_ns()
        loader, known = loaders.loader_for(spec), len(sys.modules)
        load = core.python_call(loader.load)
        load.keep_next_output()
        was_started = devices.started()
        on_device = devices.is_accelerator(spec.device)
        with loaders.explained(spec.source):
            timer = core.event_timer(str(spec.device)) if on_device else None
            core.record(load, self._tape, 1, device=timer)
        self._cold_model = load.take_output()
        phases = {
            "format_import": float(imported - start),
            "load": read_tape(self._tape)["elapsed"][0],
        }
        if on_device:
            phases["device_start"] = prepared - imported
        settings = {"runtime": spec.runtime, "loader": loader.call, "device": spec.device}
        notices = loader.notices() + loaders.import_notices(spec, known)
        notices += device_notices(spec, was_started)
        return Opened(-1, torch_environment(), settings, 0, notices), phases

    def open_cold(self, spec: ModelSpec) -> Opened:
        return self._open_loaded(spec, self._cold_model, cold=True)

    def peak_since_load(self) -> int | None:
        """How far the resident size has risen, at most, since load_cold began."""
        return self._resident and max(0, meters.status_bytes("VmHWM") - self._resident)

    def record(self, handle: int, count: int, batch: int, budget_ns: int | None) -> Recorded:
        return self._subjects[handle].record(self._tape, count, batch, budget_ns)

    def finish(self, handle: int, thorough: bool) -> Findings:
        """`thorough` adds the checks that are worth making only once for a model."""
        return self._subjects[handle].finish(thorough)

    def _layers(self, handle: int) -> LayerSubject:
        return cast("LayerSubject", self._subjects[handle])

    def open_observed(self, handle: int, operators: bool) -> Opened:
        """The same model, with its operators or its modules timed."""
        self._subjects.append(self._layers(handle).observed(operators))
        return Opened(len(self._subjects) - 1, torch_environment(), {}, core.clock_granularity_ns())

    def tally(self, handle: int) -> bool:
        """Counts one call. Returns whether the model's modules can be seen."""
        return self._layers(handle).tally(self._tape)

    def forget_times(self, handle: int) -> None:
        self._layers(handle).forget_times()

    def tables(self, handle: int, limits: bool) -> Tables:
        return self._layers(handle).tables(limits)

    def trace(self, handle: int) -> Tables:
        return cast("TraceSubject", self._subjects[handle]).trace(self._tape)

    def in_workshop(self, handle: int, step: str, *args: object) -> Any:
        return getattr(self._subjects[handle], step)(*args)

    def replicas(self, spec: ModelSpec, plan: Plan, cores: list[list[int]]) -> list[ReplicaLog]:
        from torchbench_native.measure.replica_subject import run_replicas

        return run_replicas(Host, spec, plan, cores)

    def first_output(self, handle: int) -> dict[str, outputs.Portable]:
        subject = self._subjects[handle]
        held = subject.first_output if isinstance(subject, ForwardSubject) else {}
        return {path: outputs.portable(tensor) for path, tensor in held.items()}
