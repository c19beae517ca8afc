"""One sample is a call. Every call sees the same inputs, and nothing is left changed."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch

from torchbench_native._native import core, sample_buffer
from torchbench_native.errors import UsageError
from torchbench_native.host import autocast, meters, opening, precision
from torchbench_native.host.autograd_mode import AutogradMode
from torchbench_native.host.compilation import CompileWatch, EagerOrCompiled
from torchbench_native.host.counting import memory
from torchbench_native.host.devices import accelerators
from torchbench_native.host.devices.device_watch import DeviceWatch
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.inputs import feeding
from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.model_state import ModelState
from torchbench_native.host.outputs.output_watch import OutputWatch
from torchbench_native.host.outputs.rechecking import recheck
from torchbench_native.host.workloads.backward import with_backward
from torchbench_native.models import diagnosis, outputs, runnable, state, trees
from torchbench_native.models.inputs import config_inputs, signatures
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.torch_private import compile_internals, jit_internals
from torchbench_native.options import MODEL_GROUPS, options_in
from torchbench_native.protocol import (
    ExplainCalls,
    Findings,
    GetOutput,
    OpenEagerOrCompiled,
    Opened,
    Outputs,
    Recheck,
    Record,
    Request,
    Usage,
)
from torchbench_native.results.contents import Metrics, Settings
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable

_THOROUGH_BLOCKS = _CALLS_TO_OPTIMISE = 3
_STORED = [each.name for each in options_in(*MODEL_GROUPS) if each.stored]
Outcome = TypeVar("Outcome")


class Forward(Instance):
    """Times calls. A workload that calls the model in another way overrides `step`."""

    def __init__(
        self,
        spec: ModelSpec,
        context: Context,
        loaded: opening.Loaded | None = None,
        cold: bool = False,
        feeds: bool = True,
    ) -> None:
        """`cold` leaves the model's state unwatched: copying it would page a mapped file in.

        Without `feeds`, whoever makes this hands the arguments over.
        """
        self.spec, self._context, self._cold, self._feeds = spec, context, cold, feeds
        self._loaded = loaded or opening.load(spec, context)
        self.notices: list[Notice] = []
        self.before_each_call: Callable[[], None] | None = None  # once its inputs are renewed
        self._restores_state = False
        self._turn = self._blocks = 0
        self._compiles = CompileWatch()
        self._metrics: Metrics = {}
        self._autograd = AutogradMode(spec.work.train)
        with torch.inference_mode(False):
            self._open_model()
            self._choose_inputs_and_device()
            self._watch_state()
            self.call = self.new_call()
            first = self.feed.turns[0]
            self._watch_inputs(self._feed(first) if feeds else first)
        self._outputs = OutputWatch(spec, not cold, not (self._native or cold or spec.observer))

    def _open_model(self) -> None:
        spec, options, began = self.spec, self.spec.runtime_options, time.monotonic_ns()
        self.model = opening.make_runnable(self._loaded.model, spec)
        self.notices += self.model.notices
        self._loaded.model = None  # a cast copy would otherwise keep the original alive
        converts = options.dtype or options.channels_last or options.int8 or options.compile
        self.converting_ns = time.monotonic_ns() - began if converts else 0
        if not spec.work.train and runnable.trains_whatever_its_mode(self.model):
            message = f"{spec.name} was captured in training mode, so its dropout or batch norm "
            message += "still trains."
            advice = "Call eval() before tracing or exporting it."
            self.notices.append(Notice("training_graph", message, advice))
        for name in self.model.variables.keys() - os.environ.keys():
            os.environ[name] = self.model.variables[name]
            self._context.undo.callback(os.environ.pop, name, None)

    def _choose_feed(self) -> feeding.Feed:
        return feeding.choose_feed(self.spec, self.model)

    def _choose_inputs_and_device(self) -> None:
        spec, known = self.spec, set(sys.modules)
        self.feed = feed = self._choose_feed()
        self._loaded.imported += [name for name in list(sys.modules) if name not in known]
        if feed.preprocess_ns is not None:
            self._metrics["preprocess_ns"] = feed.preprocess_ns
        self.notices += feed.notices
        first = feed.turns[0]
        values = [*first.args, *first.kwargs.values()]
        self._renews_inputs = len(feed.turns) > 1 or any(map(trees.has_mutable_parts, values))
        self._threads = spec.process.threads or torch.get_num_threads()
        self._devices = DeviceWatch(spec, self.model, feed, self._context.undo)

    @property
    def _device(self) -> accelerators.Accelerator | None:
        return self._devices.accelerator

    def _watch_state(self) -> None:
        module, undo = self.model.module, self._context.undo
        # Such a model outlives the measurement, and must be put back as it was.
        is_callers = self._context.callers and self.spec.source.file is None
        if module is not None:
            undo.enter_context(state.module_kept(module))
            state.set_mode(module, self.spec.work.train)
        # A count hears every operator, and copies a parameter only before it is written to.
        copies_parameters = is_callers and not self.spec.only_counts
        self.state = ModelState(self.model, not self._cold, copies_parameters)
        self._restores_state = self.model.reset is not None and not self._cold
        if is_callers:
            self.state.restore_all_on(undo)

    @property
    def _native(self) -> bool:
        has_own_step = type(self).step is not Forward.step  # which only Python can run
        return self.model.runner is not None and not has_own_step and not self.spec.work.train

    def new_call(self) -> core.Call:
        runner = self.model.runner
        return runner.calls() if runner and self._native else core.python_call(self.step())

    @property
    def _autocast_dtype(self) -> torch.dtype | None:
        asked = self.spec.runtime_options.autocast
        by_torch = asked and not self.spec.runtime.takes_autocast
        return autocast.dtype_for(asked, self.feed.device) if by_torch else None

    def _with_autocast(self, function: Callable[..., Any]) -> Callable[..., Any]:
        dtype = self._autocast_dtype
        return autocast.with_autocast(function, dtype, self.feed.device) if dtype else function

    def forward_pass(self) -> Callable[..., Any]:
        function = self.model.runner if self.model.function is None else self.model.function
        assert function is not None
        return self._with_autocast(function)

    def step(self) -> Callable[..., Any]:
        """One call, as Python would make it."""
        function = self.forward_pass()
        if self.spec.work.train:
            return with_backward(function, self.spec.name, required=self.model.module is not None)
        return function

    @property
    def settings(self) -> Settings:
        spec, first = self.spec, self.feed.turns[0]
        leading = next((each.shape for each in trees.tensors(first) if not each.is_nested), ())
        batch = leading[0] if len(leading) > 1 and len(self.feed.turns) == 1 else None
        if self.model.declared and len(self.feed.turns) == 1:
            batch = signatures.batch_size_in(self.model.declared, first) or batch
        stored = {name: spec.option_values[name] for name in _STORED}
        rare = {"seq_len": spec.work.seq_len, "method": spec.runtime_options.method}
        rare |= {"data": spec.work.data and storable(spec.work.data)}
        rare |= {"autograd": self._autograd.relaxed_to}
        rare |= {"compile_mode": spec.runtime_options.compile_mode}
        if dtype := self._autocast_dtype:
            rare["autocast"] = str(dtype).removeprefix("torch.")
        stored |= {name: value for name, value in rare.items() if value is not None}
        return {
            "runtime": spec.runtime.name,
            "called_from": "C++" if self._native else "Python",
            "mode": "train" if spec.work.train else "inference",
            "threads": self._threads,
            "device": str(self.feed.device),
            **self._devices.settings(),
            **cast(Settings, stored),
            "inputs": str(first),
            "batch_size": spec.work.batch_size or batch,
            **precision.settings(self.feed.device, self.model, first, self._autocast_dtype),
            **self.model.settings,
            **spec.source.settings(),
        }

    @property
    def all_notices(self) -> list[Notice]:
        return self.notices + self._devices.notices() + self._autograd.notices(self.spec.name)

    def opened(self) -> Opened:
        turns, loaded = self.feed.turns, self._loaded
        opened = Opened(settings=self.settings, notices=loaded.notices, imported=loaded.imported)
        opened.shapes = [str(turn) for turn in turns] if len(turns) > 1 else []
        opened.fingerprint = self.feed.fingerprint
        return opened

    def _feed(self, original: Arguments) -> Arguments:
        fed: Arguments = trees.private_copy(original)
        self.hand_over(fed)
        return fed

    def hand_over(self, arguments: Arguments) -> None:
        self._given = arguments
        self.fed = adapted = self.model.adapt(arguments)
        try:
            if self.model.checked_signature is not None:
                self.model.checked_signature.bind(*adapted.args, **adapted.kwargs)
            self.call.feed(adapted.args, adapted.kwargs)
        except (TypeError, RuntimeError) as error:
            raise self._mismatch(error) from None

    def let_go_of_arguments(self) -> None:
        self._given = self.fed = Arguments((), {})
        self.call.feed((), {})

    def switch_to(self, call: core.Call) -> None:
        self.call = call
        if not self._renews_inputs:
            call.feed(self.fed.args, self.fed.kwargs)

    def _start_afresh(self, arguments: Arguments) -> None:
        self.state.restore(look_again=True)
        self._feed(arguments)

    def in_the_mode_it_needs(self, first_call: Callable[[], Outcome]) -> Outcome:
        """Tries again, for as long as a more lenient autograd mode may help."""
        if self._blocks:
            return first_call()
        while True:
            try:
                with self._autograd.refusing_to_enable_gradients():
                    return first_call()
            except (RuntimeError, TypeError, AttributeError) as error:
                if not self._autograd.relax(error):
                    raise
            with torch.inference_mode(False):
                if self.model.module is not None:
                    state.forget_inference_mode(self.model.module)
                if self._feeds:
                    self._turn = 0
                    self._start_afresh(self.feed.turns[0])
                    self._watch_inputs(self._given)

    def _watch_inputs(self, fed: Arguments) -> None:
        pairs = zip(trees.tensors(fed), trees.tensors(self.feed.turns[0]), strict=True)
        self._inputs = state.TensorWatch(pairs)

    def call_once(self, arguments: Arguments) -> Any:
        """Off the clock, from the state that the model was opened in."""

        def call() -> Any:
            self._start_afresh(arguments)
            torch.manual_seed(self.spec.work.seed)
            self.call.keep_next_output()
            with self.conditions():
                self.call.run(1)
            return self.call.take_output()

        return self.in_the_mode_it_needs(call)

    def _mismatch(self, error: Exception) -> UsageError:
        cause = f"{self.spec.name} takes {self.model.signature}, and was given {self._given}"
        return UsageError(f"{cause}: {diagnosis.gist(error, 200)}.", "Give inputs that match.")

    @property
    def _peaks_by_call(self) -> bool:
        """Neither new inputs nor the last call's gradients may count in a call's peak."""
        return self._renews_inputs or self.spec.work.train

    def _drop_gradients(self) -> None:
        if (self.spec.work.train or self._autograd.relaxed_to) and self.model.module is not None:
            self.model.module.zero_grad()

    def _before_call(self) -> None:
        if self._device is not None and self._peaks_by_call:
            self._device.end_calls()
        if self._restores_state:
            self.state.restore()
        if self._renews_inputs or self._autograd.relaxed_to:  # whose gradients would pile up
            self._feed(self.feed.turns[self._turn % len(self.feed.turns)])
            self._turn += 1
        self._drop_gradients()
        if self._device is not None:
            if self._peaks_by_call:
                self._device.start_calls()
            self._device.flush_l2()
        if self.before_each_call:
            self.before_each_call()

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        """Set for every block, because another model may have run in this process since."""
        spec, module = self.spec, self.model.module
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        if module is not None and getattr(module, "training", spec.work.train) != spec.work.train:
            state.set_mode(module, spec.work.train)
        with (
            self._devices.as_current(),
            self._autograd.entered(),
            jit_internals.graph_optimizer(spec.runtime_options.optimize),
        ):
            try:
                yield
            except (RuntimeError, ValueError, AssertionError) as error:
                if self.model.rejection and re.search(self.model.rejection, str(error)):
                    raise self._mismatch(error) from None
                raise

    def record(self, request: Record) -> Usage:
        return self.in_the_mode_it_needs(lambda: self.record_in_this_mode(request))

    def _plan_block(self, batch: int) -> tuple[Callable[[], None] | None, int]:
        """What to do off the clock before each sample, and how many calls make one."""
        work = self.spec.work
        renews = self._renews_inputs or self._restores_state or self._autograd.relaxed_to
        return (self._before_call, 1) if renews or work.train or work.flush_l2 else (None, batch)

    def record_in_this_mode(self, request: Record) -> Usage:
        spec, device, buffer = self.spec, self._device, self._context.buffer
        before, batch = self._plan_block(request.batch)
        if self._blocks == 0:
            torch.default_generator.manual_seed(spec.work.seed)
            if device is not None:
                device.seed(spec.work.seed)
        if looks := self._outputs.wants_output:
            self.call.keep_next_output()
        elif not before and torch.get_num_threads() != self._threads:
            with self.conditions():
                self.call.run(1)  # off the clock, since a new thread count drops oneDNN's caches
        self._compiles.before_block()
        self._devices.before_block()
        if device is not None and not self._peaks_by_call:
            device.start_calls()
        with self.conditions(), meters.metered(count_events=not before) as usage:
            timer = device.timer if device else None
            core.record(self.call, buffer, request.count, batch, request.budget_ns, before, timer)
            self._devices.calls_returned()
        if not request.warmup:
            self._devices.after_samples()
        if not self._compiles.compiled_in_block:  # which touches a GPU even for a model on the CPU
            self._devices.follow_any_used(buffer, is_first_block=not self._blocks)
        if device is not None:
            device.end_calls()
        if looks:
            given = [*trees.tensors(self.fed), *self.model.tensors]
            self._outputs.see(self.call.take_output(), given)
        self._outputs.see_time(sample_buffer.last_sample(buffer) / batch)
        self._compiles.after_block(usage.wall_ns, sample_buffer.count(buffer) * batch)
        self._blocks += 1
        if not self._cold:
            self._look_for_writes(thorough=self._blocks <= _THOROUGH_BLOCKS)
        usage.batch = batch
        return usage

    def machine_limits(self) -> Limits:
        tensors = [*self.model.tensors, *trees.tensors(self.fed)]
        with self.conditions():
            return Limits.for_tensors(self.feed.device, tensors, self._autocast_dtype)

    @property
    def weight_bytes(self) -> int:
        return memory.weight_bytes(self.model.module) or memory.tensor_bytes(self.model.tensors)

    @property
    def longest_input(self) -> int | None:
        """In tokens, where the model tells."""
        module = compile_internals.uncompiled(self.model.module)
        is_known = config_inputs.is_from_transformers(module)
        return config_inputs.most_tokens(module) if is_known else None

    def footprint(self, gauge: memory.Gauge) -> Footprint:
        """Of one more call, under whatever conditions the caller has set."""
        meter = memory.Meter(gauge)
        self.call.run(1)
        others = memory.tensor_bytes(self.fed) + meter.read().peak
        return Footprint({"call": {"weights": self.weight_bytes, "activations": others}})

    def _steady_output(self, turn: int) -> dict[str, torch.Tensor]:
        """TorchScript runs its optimised code, which is what was timed, from its third call on."""
        optimises = self._holds_torchscript()
        if not optimises and turn == 0:
            return self._outputs.first
        for _ in range(_CALLS_TO_OPTIMISE if optimises else 1):
            output = self.call_once(self.feed.turns[turn])
        return outputs.numbers_in(output)

    def _portable_output(self, turn: int) -> Outputs:
        return {path: outputs.portable(each) for path, each in self._steady_output(turn).items()}

    def _output_of(self, arguments: Arguments) -> Outputs:
        """After the last sample. They become one more turn, so any workload gives its own kind."""
        self.feed.turns.append(arguments)
        return self._portable_output(len(self.feed.turns) - 1)

    def _time_calls(self, arguments: Arguments, count: int) -> list[int]:
        """The nanoseconds of each of so many calls on the same values, which are no samples."""
        times = list[int]()
        for _ in range(count):
            if not times or self._plan_block(1)[0]:
                self._start_afresh(arguments)
            with self.conditions():
                began = time.monotonic_ns()
                self.call.run(1)
                if self._device is not None:
                    self._device.synchronize()
                times.append(time.monotonic_ns() - began)
        return times

    def _recheck(self) -> object:
        turns, count = self.feed.turns, len(self.feed.turns)
        try:
            return recheck(turns[0], self._outputs, self._output_of, self._time_calls)
        finally:
            del turns[count:]
            self._start_afresh(turns[0])
            self._drop_gradients()

    def _holds_torchscript(self) -> bool:
        module = self.model.module
        parts = [self.model.function, *(module.modules() if module is not None else ())]
        return any(
            isinstance(each, torch.jit.ScriptModule | torch.ScriptFunction) for each in parts
        )

    def _look_for_writes(self, thorough: bool) -> None:
        if self.spec.only_counts:  # there is no next call to protect
            return
        inputs = not self._renews_inputs and self._inputs.changed(thorough)
        buffers = self.state.changed(thorough)
        newly = inputs or (buffers and not self._restores_state)
        self._renews_inputs |= inputs
        self._restores_state |= buffers
        if newly and self._blocks > 1:
            name = self.spec.name
            message = f"{name} began to write to its inputs or buffers after its first call."
            advice = "They were restored from then on, "
            advice += "so some calls before that saw changed values."
            self.notices.append(Notice("late_write", message, advice))

    def finish(self, first: bool) -> Findings:
        name = self.spec.name
        self._look_for_writes(thorough=True)
        notices = self.all_notices
        if first:
            notices += self._outputs.notices(trees.tensors(self.feed.turns[0]), self.model.tensors)
        notices += self._compiles.notices(name)
        self._metrics |= self._compiles.metrics() | self._outputs.metrics
        self._metrics |= self._devices.metrics()
        return Findings(self._metrics.copy(), notices, self.settings)

    def answer(self, request: Request[Any]) -> object:
        if isinstance(request, GetOutput):
            return self._portable_output(request.turn)
        if isinstance(request, Recheck):
            return self._recheck()
        if isinstance(request, ExplainCalls):
            with self.conditions():
                return self._devices.own_time(
                    self.call, self._plan_block(1)[0], self._context.callers
                )
        if isinstance(request, OpenEagerOrCompiled):
            return self._context.add(EagerOrCompiled(self, request.eager))
        return super().answer(request)
