"""Profiles the layers and the operators of a script's steps."""

import contextlib
import functools
from collections.abc import Iterator

import torch

from torchbench_native._native import core
from torchbench_native.host.counting.memory import gauge_for
from torchbench_native.host.counting.outline import Outline
from torchbench_native.host.counting.recorders import make_recorder, one_call
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.observers.layers import callees
from torchbench_native.host.observers.layers.observation import Observation
from torchbench_native.host.scripts.steps import OutOfSteps, Step, Task
from torchbench_native.host.scripts.timing import Run, ScriptTiming
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.protocol import GetTables
from torchbench_native.results.layers.tables import Tables


class ScriptLayers:
    """The recorders of a script's steps. The root row is the whole step."""

    def __init__(self, timing: ScriptTiming, name: str) -> None:
        self._timing, self._device = timing, timing.steps.device or torch.device("cpu")
        named = ((name, module) for module, name in timing.steps.hooks.modules.items())
        self._module = callees.holder("Step", named)
        is_compiled = compile_internals.has_tried_to_compile()
        self._observation = Observation(
            name, self._module, hidden="compiled" if is_compiled else None
        )
        self._recorders: dict[str, core.LayerRecorder] = {}
        self._runs: dict[str, Run] = {}

    @contextlib.contextmanager
    def _under(self, recorder: core.LayerRecorder, outline: Outline) -> Iterator[None]:
        with outline.observed(), one_call(recorder):
            yield

    def _step_under(self, recorder: core.LayerRecorder, outline: Outline) -> Task[Step]:
        with self._under(recorder, outline):
            return (yield from self._timing.steps.next())

    def _counted_step(self) -> Task[Step]:
        outline = self._observation.outline
        recorder = self._recorders["counts"] = make_recorder(outline, False, self._device)
        with gauge_for(self._device) as gauge:
            self._observation.listen(recorder, (), gauge)
            return (yield from self._step_under(recorder, outline))

    def count(self) -> Task[bool]:
        """Counts one ordinary step, and returns whether modules can be seen."""
        yield from self._timing.ordinary(False, self._counted_step)
        self._timing.note_slowed_steps()
        return self._observation.no_paths is None

    def observed(self, operators: bool) -> Run:
        """Returns a function that runs one step with its operators or its modules timed."""
        outline = Outline(None) if operators else self._observation.outline
        name = "operators" if operators else "modules"
        recorder = self._recorders[name] = make_recorder(outline, operators, self._device)
        self._runs[name] = functools.partial(self._step_under, recorder, outline)
        return self._runs[name]

    def forget(self) -> None:
        for recorder in self._recorders.values():
            recorder.clear()

    def tables(self, request: GetTables) -> Task[Tables]:
        for name, run in self._runs.items():
            if not any(self._recorders[name].module_calls):  # a short script has been restarted
                yield from self._timing.ordinary(False, run)
        if not self._runs:
            raise OutOfSteps
        limits = None
        if request.limits:
            limits = Limits.for_tensors(self._device, [*self._module.parameters()], None)
        timed = self._recorders.get("modules"), self._recorders.get("operators")
        return self._observation.tables(
            self._recorders.values(), *timed, limits=limits, stretches=request.stretches
        )
