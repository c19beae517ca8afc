"""Profiles the model calls that the user's own code makes.

Work that grows with a module's internal state is not detected. If submodules are called directly,
figures are totals for the whole block. The root module's hooks are not timed. On an accelerator,
the profiler synchronises before and after each call. It keeps up to 4 million timings, one per row
per call.
"""

from __future__ import annotations

import contextlib
from typing import Any, cast

import torch

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.host.counting.memory import gauge_for
from torchbench_native.host.counting.outline import Marks
from torchbench_native.host.counting.recorders import make_recorder, recording
from torchbench_native.host.instance import torch_setup
from torchbench_native.host.observers.layers.observation import Observation
from torchbench_native.host.observers.layers.times import Times
from torchbench_native.models import trees
from torchbench_native.models.torch_private import compile_internals, module_internals
from torchbench_native.results.contents import Settings
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import FORWARD
from torchbench_native.workflows.common.benchmarks import machine, once_each


def _outline_of(value: Any) -> object:
    """Returns a key that is equal for inputs that cause the same work.

    An opaque object, such as a cache, never compares equal.
    """
    if isinstance(value, torch.Tensor):
        return value.numel() if value.is_nested else value.shape
    if type(value) in trees.SCALARS:
        return value
    inside = value if type(value) is tuple else trees.children(value)
    if inside is None:
        return object()
    return tuple(map(_outline_of, inside.values() if isinstance(inside, dict) else inside))


class Profiler:
    """Context manager that records every call of a model, or of its submodules.

    Use it as `with Profiler(model) as profiler:`. The first call gives counts, shapes and memory,
    and later calls give times. With `operators`, operators are timed too, which adds overhead.
    """

    _keeps_spans = False

    def __init__(self, model: torch.nn.Module, *, operators: bool = False) -> None:
        if not isinstance(model, torch.nn.Module):
            cause = f"Profiler takes a module, not {type(model).__name__}."
            raise UsageError(cause, "For anything else, use profile(model, inputs).")
        self._model, self._operators = model, operators
        self._result: Result | None = None
        self._finished = False

    def __enter__(self) -> Profiler:
        model = self._model
        if compile_internals.holds_compiled_code(model):
            cause = "Observing the modules inside torch.compile would change the compiled code."
            advice = "Profile the eager model, or call profile(model, inputs) for its operators."
            raise UsageError(cause, advice)
        devices = (tensor.device for tensor in [*model.parameters(), *model.buffers()])
        self._device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
        name = module_internals.type_name(model)
        marks: Marks = "always" if self._keeps_spans else "never"
        self._observation = Observation(name, model, call_root=self._call, marks=marks)
        self._timing_operators = self._operators or self._observation.no_paths is not None
        outline = self._observation.outline
        self._recorder = make_recorder(outline, self._timing_operators, self._device)
        self._recorder.keeps_spans = self._keeps_spans
        self._machine, self._result, self._finished = machine(), None, False
        self._graphs = compile_internals.compiled_graphs()
        self._inputs: set[object] = set()
        self._root_calls = 0
        self._tracking = True
        with contextlib.ExitStack() as undo:
            undo.enter_context(recording(self._recorder))
            undo.enter_context(outline.observed())
            self._first_call = undo.enter_context(contextlib.ExitStack())
            gauge = self._first_call.enter_context(gauge_for(self._device))
            self._observation.listen(self._recorder, (), gauge)
            self._undo = undo.pop_all()
        return self

    def _call(self, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        if core.between_calls():
            self._root_calls += 1
            if len(self._inputs) < 2:
                self._inputs.add(_outline_of((*args, *kwargs.values())))
            if core.listening():
                self._observation.counter.data.add(trees.tensors((args, kwargs)))
            elif self._tracking:
                self._tracking = False
                self._first_call.close()
        return forward(*args, **kwargs)

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        self._compiled = compile_internals.compiled_graphs() != self._graphs
        self._finished = True

    @property
    def result(self) -> Result:
        if self._result is None:
            if not self._finished:
                raise UsageError("The profile is not finished.", "Read it after the with block.")
            self._result = self._summarise()
        return self._result

    def _summarise(self) -> Result:
        observation, recorder, name = self._observation, self._recorder, self._observation.name
        times = Times.of(recorder, operators=False)
        if times is None:
            raise UsageError(f"No call of {name} was completed.", "Call it inside the with block.")
        first, *later = times.totals
        heard = [cost.calls for cost in observation.counter.modules]
        # Only the counted call sees TorchScript's modules being called.
        steady = all(timed in (0, once) for timed, once in zip(times.calls, heard, strict=True))
        alike = steady and len(self._inputs) < 2 and observation.counter.complete
        notices = []
        if in_parts := len(times.totals) > self._root_calls:
            first, later, alike = sum(times.totals), [], False
            message = (
                f"Parts of {name} were called from outside it, so times and calls are totals for "
                "the whole block, and arithmetic is left out."
            )
            notices.append(
                Notice("whole_block", message, "Call the model itself to get per-call means.")
            )
        elif not later:
            message = f"The times of {name} come from a single call, with no warm-up."
            notices.append(Notice("single_call", message, "Call it more often inside the block."))
        if not alike and not in_parts:
            message = (
                f"The calls of {name} may have differed, so times are means over all calls, "
                "arithmetic is left out, and shapes and memory are those of the first call."
            )
            notices.append(
                Notice("calls_differ", message, "Use `count` to get the arithmetic for one input.")
            )
        if self._compiled:
            message = "torch.compile compiled inside the block, and may have split its graphs."
            notices.append(Notice("recompiled", message, "Profile the eager model."))
        operators = recorder if self._timing_operators else None
        tables = observation.tables(
            [recorder], recorder, operators, alike, warmup=int(bool(later)), summed=in_parts
        )
        run = Run(0, [first], later) if later else Run(0, samples=[first])
        settings = cast(Settings, {**torch_setup(), "device": str(self._device)})
        series = [Series("profiled", "ns", [run])]
        benchmark = Benchmark(
            name, {"format": "python"}, series, settings, workload=FORWARD.name, observer="profile"
        )
        notices = once_each(notices + tables.notices)
        return Result([benchmark.with_tables(tables)], {**torch_setup(), **self._machine}, notices)
