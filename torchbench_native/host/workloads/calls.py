"""Times the samples of any workload that calls a model, and answers the coordinator's requests."""

import dataclasses
import pkgutil
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from torchbench_native import protocol
from torchbench_native._native import core, sample_buffer
from torchbench_native.host import meters, opening
from torchbench_native.host.compilation import EagerOrCompiled
from torchbench_native.host.instance import Context, Instance
from torchbench_native.host.opened_model import Handling, OpenedModel
from torchbench_native.host.outputs.output_watch import OutputWatch
from torchbench_native.host.outputs.reading import OutputReader
from torchbench_native.host.outputs.rechecking import recheck
from torchbench_native.host.workloads.interface import Implementation, Preparation
from torchbench_native.models import outputs, state, trees
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics
from torchbench_native.spec import ModelSpec

_THOROUGH_BLOCKS = 3  # after this many blocks, writes are detected only by version counters
_PLAIN_TIMING = Handling()
Outcome = TypeVar("Outcome")


class Calls(Instance):
    """Runs the spec's workload on an opened model."""

    def __init__(
        self,
        spec: ModelSpec,
        context: Context,
        loaded: opening.Loaded | None = None,
        handling: Handling = _PLAIN_TIMING,
    ) -> None:
        loaded = loaded or opening.load(spec, context)
        self.after_preparation: Callable[[], None] | None = None  # an observer's hook
        with torch.inference_mode(False):
            self.model = OpenedModel(spec, context, loaded, handling)
            make = pkgutil.resolve_name(spec.workload.implementation)
            self.workload: Implementation = make(self.model)
            self._choose_inputs()
        looks_for_a_cache = handling.looks_for_a_cache and not self.workload.is_native
        self._outputs = OutputWatch(spec, handling.protects_state, looks_for_a_cache)

    def _choose_inputs(self) -> None:
        self.model.choose_inputs(self.workload.choose_feed)
        self.workload.protect_state()
        self.model.inputs.start(self.workload.new_call(), self.model.handling.feeds)

    @property
    def settings(self) -> Settings:
        own: Settings = {"runtime": self.model.spec.runtime.name}
        own["called_from"] = "C++" if self.workload.is_native else "Python"
        return own | self.model.settings | self.workload.settings()

    def opened(self) -> protocol.Opened:
        feed, loaded = self.model.feed, self.model.loaded
        opened = protocol.Opened(
            settings=self.settings, notices=loaded.notices, imported=loaded.imported
        )
        opened.shapes = [str(turn) for turn in feed.turns] if len(feed.turns) > 1 else []
        opened.fingerprint = feed.fingerprint
        return opened

    def _relaxes_autograd(self, error: Exception) -> bool:
        model = self.model
        is_curable = isinstance(error, RuntimeError | TypeError | AttributeError)
        if not is_curable or not model.autograd.relax(error):
            return False
        with torch.inference_mode(False):
            if model.module is not None:
                state.forget_inference_mode(model.module)
            if model.handling.feeds:
                model.state.restore(look_again=True)
                model.inputs.start(model.inputs.call, feeds=True)
        return True

    def with_retries(self, call: Callable[[], Outcome]) -> Outcome:
        """Makes a call, and retries a first call if another autograd mode or input may fix it."""
        while not self.model.blocks:
            try:
                with self.model.autograd.refusing_to_enable_gradients():
                    return call()
            except Exception as error:
                if self.workload.recovers_from(error):
                    self._choose_inputs()
                elif not self._relaxes_autograd(error):
                    raise
        return call()

    def call_once(self, arguments: Arguments) -> Any:
        """Returns the output of one untimed call, from the state that the model was opened in."""

        def call() -> Any:
            self.model.start_afresh(arguments)
            torch.manual_seed(self.model.spec.work.seed)
            native = self.model.inputs.call
            native.keep_next_output()
            with self.workload.conditions():
                native.run(1)
            return native.take_output()

        return self.with_retries(call)

    def record(self, request: protocol.Record) -> protocol.Usage:
        return self.with_retries(lambda: self.record_without_retries(request))

    def record_without_retries(self, request: protocol.Record) -> protocol.Usage:
        if self.workload.preparation():
            request = dataclasses.replace(request, batch=1)
        return self.workload.record(request, self._time_block)

    def _preparation(self) -> Preparation | None:
        prepare, hook = self.workload.preparation(), self.after_preparation
        if prepare is None or hook is None:
            return prepare

        def prepare_and_tell() -> None:
            prepare()
            hook()

        return prepare_and_tell

    def _time_block(self, request: protocol.Record) -> protocol.Usage:
        model, before, batch = self.model, self._preparation(), request.batch
        call, device, buffer = model.inputs.call, model.accelerator, model.context.buffer
        if model.blocks == 0:
            torch.default_generator.manual_seed(model.spec.work.seed)
            if device is not None:
                device.seed(model.spec.work.seed)
        if keeps_output := self._outputs.wants_output:
            call.keep_next_output()
        elif not before and torch.get_num_threads() != model.threads:
            with self.workload.conditions():
                call.run(1)  # untimed, since a new thread count drops oneDNN's caches
        model.compiles.before_block()
        model.devices.before_block()
        if device is not None and not model.measures_peak_by_call:
            device.start_calls()
        with self.workload.conditions(), meters.metered(count_events=not before) as usage:
            timer = device.timer if device else None
            core.record(call, buffer, request.count, batch, request.budget_ns, before, timer)
            model.devices.calls_returned()
        if not request.warmup:
            model.devices.after_samples()
        if not model.compiles.compiled_in_block:  # compiling touches a GPU even for a CPU model
            model.devices.follow_any_used(buffer, is_first_block=not model.blocks)
        if device is not None:
            device.end_calls()
        if keeps_output:
            given = [*trees.tensors(model.inputs.fed), *model.runnable.tensors]
            self._outputs.see(call.take_output(), given)
        self._outputs.see_time(sample_buffer.last_sample(buffer) / batch)
        model.compiles.after_block(usage.wall_ns, sample_buffer.count(buffer) * batch)
        model.blocks += 1
        if model.handling.protects_state:
            model.look_for_writes(thorough=model.blocks <= _THOROUGH_BLOCKS)
        usage.batch = batch
        return usage

    def _output(self, turn: int) -> protocol.Outputs:
        found = self.workload.output(turn, OutputReader(self.model, self._outputs, self.call_once))
        return {path: outputs.portable(each) for path, each in found.items()}

    def _output_of(self, arguments: Arguments) -> protocol.Outputs:
        """Returns the workload's usual output for these arguments, by adding them as a turn."""
        self.model.feed.turns.append(arguments)
        return self._output(len(self.model.feed.turns) - 1)

    def _time_calls(self, arguments: Arguments, count: int) -> list[int]:
        """Times several calls on the same values, in nanoseconds. They are not samples."""
        model, times = self.model, list[int]()
        for _ in range(count):
            if not times or self.workload.preparation():
                model.start_afresh(arguments)
            with self.workload.conditions():
                began = time.monotonic_ns()
                model.inputs.call.run(1)
                if model.accelerator is not None:
                    model.accelerator.synchronize()
                times.append(time.monotonic_ns() - began)
        return times

    def _recheck(self) -> object:
        turns, count = self.model.feed.turns, len(self.model.feed.turns)
        try:
            return recheck(turns[0], self._outputs, self._output_of, self._time_calls)
        finally:
            del turns[count:]
            self.model.start_afresh(turns[0])
            self.model.drop_gradients()

    def finish(self, first: bool) -> protocol.Findings:
        model, metrics = self.model, Metrics()
        model.look_for_writes(thorough=True)
        notices = model.all_notices
        if first:
            inputs = trees.tensors(model.feed.turns[0])
            notices += self._outputs.notices(inputs, model.runnable.tensors)
        notices += model.compiles.notices(model.spec.name)
        if model.feed.preprocess_ns is not None:
            metrics["preprocess_ns"] = model.feed.preprocess_ns
        if model.feed.sound_seconds and self.workload.handles_whole_input:
            metrics["sound_ns"] = 1e9 * model.feed.sound_seconds
        metrics |= model.compiles.metrics() | self._outputs.metrics | model.devices.metrics()
        self.workload.finish(findings := protocol.Findings(metrics, notices, self.settings))
        return findings

    def answer(self, request: protocol.Request[Any]) -> object:
        match request:
            case protocol.Record() | protocol.Finish():
                return super().answer(request)
            case protocol.GetOutput():
                return self._output(request.turn)
            case protocol.Recheck():
                return self._recheck()
            case protocol.ExplainCalls():
                return self.workload.explain(request.limits)
            case protocol.TimeKernels():
                with self.workload.conditions():
                    return self.workload.kernel_timer().briefly(request.seconds)
            case protocol.GetTraits() | protocol.GetEvidence() if self.model.loaded.tuner:
                return self.model.loaded.tuner.answer(request, self.model.feed.device)
            case protocol.GetBuildingCode():
                built = self.model.runnable.function
                return self.model.spec.source.building_code(built, request.file)
            case protocol.OpenEagerOrCompiled():
                return self.model.context.add(EagerOrCompiled(self, request.eager))
        return self.workload.answer(request, self)
