"""The observer for `count` and `profile`, which records the same calls that `run` makes."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import set_multithreading_enabled

from torchbench_native import protocol
from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.host import opening
from torchbench_native.host.counting.data_flow import memory_of
from torchbench_native.host.counting.memory import gauge_for
from torchbench_native.host.counting.outline import Marks, Outline
from torchbench_native.host.counting.recorders import make_recorder, recording
from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.observers.interface import Observer
from torchbench_native.host.observers.layers import callees
from torchbench_native.host.observers.layers.kernels import Kernels
from torchbench_native.host.observers.layers.observation import Observation
from torchbench_native.host.observers.lines import of_calls
from torchbench_native.host.workloads.calls import Calls
from torchbench_native.models import diagnosis, meta_device, trees
from torchbench_native.models.torch_private import (
    compile_internals,
    dispatch_internals,
    jit_internals,
)
from torchbench_native.spec import ModelSpec

_LACKS_VALUES = re.compile(r"(?i)meta|fake|data.dependent")


@dataclass
class _Observed(Instance):
    """The same model, with a recorder running."""

    calls: Instance
    observing: Callable[[], contextlib.AbstractContextManager[None]]

    def record(self, request: protocol.Record) -> protocol.Usage:
        with self.observing():
            return self.calls.record(request)


def _protector(calls: Calls) -> Callable[[torch.Tensor], None]:
    """Returns a function that saves the weights sharing a tensor's memory before it is written."""

    @functools.cache
    def by_memory() -> dict[int, list[torch.Tensor]]:
        found: dict[int, list[torch.Tensor]] = {}
        for weight in filter(trees.is_dense, calls.model.runnable.tensors):
            found.setdefault(id(memory_of(weight)), []).append(weight)
        return found

    def protect(written: torch.Tensor) -> None:
        for weight in by_memory().get(id(memory_of(written)), ()):
            calls.model.state.protect(weight)

    return protect


class Layers(Observer):
    """Counts and profiles a model by layer.

    Its own samples time plain calls. An OpenObserved request opens an instance whose layers are
    timed.
    """

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        self._context, self._with_source = context, None
        loaded = opening.load(spec, context)
        if runtime := spec.runtime.with_source:
            with contextlib.suppress(RuntimeError):  # a flatbuffer saved for mobile only
                self._with_source = spec.changed(runtime=runtime).loader().load()
        if spec.only_counts and self._with_source is not None:
            spec, loaded.model = spec.changed(runtime=runtime), self._with_source
        elif spec.only_counts:
            loaded.model = compile_internals.uncompiled(loaded.model)
        self._workers = of_calls.watch_workers(spec, context.undo)
        super().__init__(spec, context, loaded)
        self._observed_call = core.python_call(core.observed(0, self.calls.workload.step()))
        self._recorders: dict[str, core.LayerRecorder] = {}
        self._root, self._kernels = self.model.module, None
        if not spec.only_counts:
            if self._root is None:
                self._root = callees.modules_of(self.model.runnable.function)
            if self._root is not None and self._is_compiled():
                self._kernels = Kernels(self._root, context.undo)

    def _is_compiled(self) -> bool:
        root, function = self._root, self.model.runnable.function
        holds_code = root is not None and compile_internals.holds_compiled_code(root)
        return holds_code or compile_internals.is_compiled_function(function)

    def _observe(self) -> Observation:
        spec, module, hidden = self.spec, self._root, None
        if spec.runtime.with_source:
            hidden = "lite"
            if self._with_source is not None:
                module = jit_internals.wrap_script_module(self._with_source.script_module())
        elif not spec.only_counts and (
            self._is_compiled() or self._recorders["operators"].saw_compiled_code
        ):
            hidden = "compiled"
        model, on_cpu = self.model.runnable, self.model.feed.device.type == "cpu"
        marks: Marks = "unless_fusing" if on_cpu and not self.model.spec.trains else "never"
        kernels = self._kernels.outline() if self._kernels else None
        is_a_function = self._root is not self.model.module
        return Observation(
            spec.name,
            module,
            model.program,
            hidden,
            None,
            marks,
            model.method,
            kernels,
            is_a_function,
        )

    @contextlib.contextmanager
    def _under(self, recorder: core.LayerRecorder, outline: Outline) -> Iterator[None]:
        plain = self.model.inputs.call
        try:
            self.model.inputs.switch_to(self._observed_call)
            # The recorder sees one thread, and a device's backward pass would run on another.
            noting = self._kernels.noting() if self._kernels else contextlib.nullcontext()
            with recording(recorder), noting, outline.observed(), set_multithreading_enabled(False):
                yield
        finally:
            self.model.inputs.switch_to(plain)

    def _note_new_inputs(self) -> None:
        if core.listening():
            self._observation.counter.data.add(trees.tensors(self.model.inputs.fed))

    def _count_call(self) -> bool:
        device, inputs = self.model.feed.device, trees.tensors(self.model.inputs.fed)
        observation = self._observation = self._observe()
        recorder = self._recorders["counts"] = make_recorder(observation.outline, False, device)
        with contextlib.ExitStack() as stack:
            # The callback is removed afterwards, because it would keep the model alive until the
            # next garbage collection.
            self.calls.after_preparation = self._note_new_inputs
            stack.callback(setattr, self.calls, "after_preparation", None)
            if device.type == "meta":
                stack.enter_context(meta_device.without_looking_at_masks())
                stack.enter_context(dispatch_internals.grouped_products_in_any_dtype())
            if self.spec.only_counts:
                stack.enter_context(compile_internals.running_eagerly())
                observation.listen(recorder, inputs, before_write=_protector(self.calls))
            else:
                observation.listen(recorder, inputs, stack.enter_context(gauge_for(device)))
            stack.enter_context(self._under(recorder, observation.outline))
            try:
                self.calls.record_without_retries(protocol.Record(1, 1, None))
            except (RuntimeError, NotImplementedError) as error:
                if device.type != "meta" or not _LACKS_VALUES.search(str(error)):
                    raise
                cause = f"{self.spec.name} cannot run on the meta device, where tensors have no "
                cause += f"values: {diagnosis.gist(error, 120)}."
                advice = "Count it on a real device, with --device cpu."
                raise UsageError(cause, advice) from error
        return observation.no_paths is None

    def _observed(self, operators: bool) -> _Observed:
        outline = Outline(None) if operators else self._observation.outline
        recorder = make_recorder(outline, operators, self.model.feed.device)
        self._recorders["operators" if operators else "modules"] = recorder
        return _Observed(self.calls, functools.partial(self._under, recorder, outline))

    def answer(self, request: protocol.Request[Any]) -> object:
        recorders = self._recorders
        match request:
            case protocol.CountCall():
                return self.calls.with_retries(self._count_call)
            case protocol.OpenObserved():
                return self._context.add(self._observed(request.operators))
            case protocol.ForgetTimes():
                for recorder in recorders.values():
                    recorder.clear()
                return None
            case protocol.ObserveLines():
                return of_calls.observe(self.calls, self._workers, request)
            case protocol.GetTables():
                timed = recorders.get("modules"), recorders.get("operators")
                limits = self.calls.workload.machine_limits() if request.limits else None
                return self._observation.tables(
                    recorders.values(), *timed, limits=limits, stretches=request.stretches
                )
        return super().answer(request)
