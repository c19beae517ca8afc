"""The host's side of `count` and `profile`: the same calls as `run` makes, under observation."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native._native.tape import Tape
from torchbench_native.analysis.data_flow import memory_of
from torchbench_native.analysis.limits import Limits
from torchbench_native.analysis.memory import gauge_for
from torchbench_native.analysis.observation import Observation, make_recorder, recording
from torchbench_native.analysis.outline import Outline
from torchbench_native.errors import UsageError
from torchbench_native.measure.forward_subject import ForwardSubject, is_parameter
from torchbench_native.measure.sampler import Findings, Recorded
from torchbench_native.models import diagnosis, loaders, torch_private, trees
from torchbench_native.models.spec import ModelSpec
from torchbench_native.results.tables import Tables


def _full_twin(spec: ModelSpec) -> core.Runner | None:
    """A lite file also holds its source, which tells parameters from buffers and has paths."""
    try:
        twin: core.Runner = loaders.loader_for(dataclasses.replace(spec, runtime="jit")).load()
    except RuntimeError:  # a flatbuffer saved for mobile only
        return None
    return twin


class LayerSubject(ForwardSubject):
    def __init__(
        self, spec: ModelSpec, loaded: Any, undo: contextlib.ExitStack, cold: bool, protect: bool
    ) -> None:
        self._twin = _full_twin(spec) if spec.runtime == "lite" else None
        if spec.job == "count" and self._twin is not None:
            spec, loaded = dataclasses.replace(spec, runtime="jit"), self._twin
        elif spec.job == "count":
            loaded = torch_private.uncompiled(loaded)
        super().__init__(spec, loaded, undo, cold, protect)
        self._observed_call = core.python_call(core.observed(0, self._step(self._model)))
        self._recorders: dict[str, core.LayerRecorder] = {}

    def _observe(self) -> Observation:
        spec, module, hidden = self._spec, self._model.module, None
        if spec.runtime == "lite":
            hidden = "lite"
            if self._twin is not None:
                module = torch_private.wrap_script_module(self._twin.script_module())
        elif spec.job == "profile" and (
            spec.compile
            or self._recorders["operators"].saw_compiled_code
            or (module is not None and torch_private.holds_compiled_code(module))
        ):
            hidden = "compiled"
        plain = self.feed.device.type == "cpu" and not spec.train
        return Observation(
            spec.name,
            module,
            self._model.program,
            hidden,
            marks="unless_fusing" if plain else "never",
        )

    @contextlib.contextmanager
    def _under(self, recorder: core.LayerRecorder, outline: Outline) -> Iterator[None]:
        plain = self._call
        try:
            self._switch_to(self._observed_call)
            # The recorder sees one thread, and a device's backward pass would run on another.
            with (
                recording(recorder),
                outline.observed(),
                torch.autograd.set_multithreading_enabled(False),
            ):
                yield
        finally:
            self._switch_to(plain)

    def _switch_to(self, call: core.Call) -> None:
        self._call = call
        if not self._renews_inputs:
            call.feed(self._fed.args, self._fed.kwargs)

    def _before_call(self) -> None:
        super()._before_call()
        if core.listening():
            self._observation.tally.data.add(trees.tensors(self._fed))

    @functools.cached_property
    def _weights_by_memory(self) -> dict[int, list[torch.Tensor]]:
        found: dict[int, list[torch.Tensor]] = {}
        for weight in filter(trees.is_dense, self._weights):
            found.setdefault(id(memory_of(weight)), []).append(weight)
        return found

    def _protect(self, written: torch.Tensor) -> None:
        for weight in self._weights_by_memory.get(id(memory_of(written)), ()):
            if is_parameter(weight):
                self._parameters.add(weight)

    def tally(self, tape: Tape) -> bool:
        device, inputs = self.feed.device, trees.tensors(self._fed)
        observation = self._observation = self._observe()
        recorder = self._recorders["tally"] = make_recorder(observation.outline, False, device)
        with contextlib.ExitStack() as stack:
            if self._spec.job == "count":
                stack.enter_context(torch_private.running_eagerly())
                observation.listen(recorder, inputs, before_write=self._protect)
            else:
                observation.listen(recorder, inputs, stack.enter_context(gauge_for(device)))
            stack.enter_context(self._under(recorder, observation.outline))
            try:
                self.record(tape, 1, 1, None)
            except (RuntimeError, NotImplementedError) as error:
                if device.type != "meta":
                    raise
                raise UsageError(
                    f"{self._spec.name} cannot run on the meta device, where tensors have no "
                    f"values: {diagnosis.gist(error)}.",
                    "Check the inputs, or count it on a real device.",
                ) from error
        return observation.no_paths is None

    def observed(self, operators: bool) -> ObservedSubject:
        outline = Outline(None) if operators else self._observation.outline
        recorder = make_recorder(outline, operators, self.feed.device)
        self._recorders["operators" if operators else "modules"] = recorder
        return ObservedSubject(self, functools.partial(self._under, recorder, outline))

    def forget_times(self) -> None:
        for recorder in self._recorders.values():
            recorder.clear()

    def _limits(self) -> Limits:
        tensors = [*self._weights, *trees.tensors(self._fed)]
        floating = [each for each in tensors if each.is_floating_point()]
        dtype = max(floating, key=torch.numel).dtype if floating else torch.float32
        with self._conditions():
            return Limits.measure(self.feed.device, dtype)

    def tables(self, limits: bool) -> Tables:
        recorders = self._recorders
        return self._observation.tables(
            recorders.values(),
            recorders.get("modules"),
            recorders.get("operators"),
            limits=self._limits() if limits else None,
        )


@dataclass
class ObservedSubject:
    subject: LayerSubject
    observing: Callable[[], contextlib.AbstractContextManager[None]]

    def record(self, tape: Tape, count: int, batch: int, budget_ns: int | None) -> Recorded:
        with self.observing():
            return self.subject.record(tape, count, batch, budget_ns)

    def finish(self, thorough: bool) -> Findings:
        return self.subject.finish(thorough)
