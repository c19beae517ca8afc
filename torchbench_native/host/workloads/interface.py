"""The interface of a workload that calls the model. `calls.py` times any such workload."""

import contextlib
from collections.abc import Callable
from typing import Any

from torchbench_native import protocol
from torchbench_native._native import core
from torchbench_native.host.counting import memory
from torchbench_native.host.devices.kernel_time import KernelTimer
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.inputs import feeding
from torchbench_native.host.instance import Instance
from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.outputs.reading import Numbers, OutputReader
from torchbench_native.models import trees
from torchbench_native.models.inputs import config_inputs
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.results.contents import Settings
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.results.metrics import Metrics

TimeBlock = Callable[[protocol.Record], protocol.Usage]  # runs the native timing loop
Preparation = Callable[[], None]


class Implementation:
    """What one sample does with an opened model. Only `step` has to be overridden."""

    is_native = False  # the timing loop calls the model from C++, without Python

    def __init__(self, model: OpenedModel) -> None:
        self.model = model

    def step(self) -> Callable[..., Any]:
        """Returns the function that is timed. It is called with the model's inputs."""
        raise NotImplementedError

    # Opening

    def choose_feed(self) -> feeding.Feed:
        return feeding.choose_feed(self.model.spec, self.model.runnable)

    def protect_state(self) -> None:
        """Runs once the inputs are chosen, to save what the samples must not change."""
        self.model.protect_state()

    def new_call(self) -> core.Call:
        return core.python_call(self.step())

    def recovers_from(self, error: Exception) -> bool:
        """Returns whether it changed the spec, so that the failed first call can be tried again."""
        return False

    # Sampling

    def conditions(self) -> contextlib.AbstractContextManager[None]:
        """A context manager that every call runs in."""
        return self.model.conditions()

    def preparation(self) -> Preparation | None:
        """The untimed step before each sample, if any. If there is one, a sample is one call."""
        return self.model.prepare_call if self.model.needs_preparing else None

    @property
    def part(self) -> str:
        """The part of the sample that is running."""
        return "forward"

    def plan_steady_data(self) -> None:
        """Makes the next `preparation` bring a data loader to its steady state."""

    def record(self, request: protocol.Record, time_block: TimeBlock) -> protocol.Usage:
        """Times one block of samples. A workload with parts adds their times to `Usage.parts`."""
        return time_block(request)

    def answer(self, request: protocol.Request[Any], calls: Instance) -> object:
        """Handles a request that only this workload has. `calls` is the instance that times it."""
        raise NotImplementedError(f"{type(self).__name__} cannot answer {request}")

    # Reporting

    def settings(self) -> Settings:
        """Settings to record besides, or in place of, the model's."""
        return {}

    @property
    def handles_whole_input(self) -> bool:
        """False for one pass of a model such as Whisper, which is not a transcription."""
        config = getattr(self.model.runnable.module, "config", None)
        return not getattr(config, "is_encoder_decoder", False)

    def finish(self, findings: protocol.Findings) -> None:
        """Adds the workload's own metrics and notices."""

    def output(self, turn: int, reader: OutputReader) -> Numbers:
        """Returns the output that a comparison checks, for one of the inputs."""
        return reader.steady(turn)

    def explain(self, limits: bool) -> Metrics:
        """Returns the metrics that need extra calls, after the last sample."""
        with self.conditions():
            return self.kernel_timer().metrics(may_profile=not self.model.context.callers)

    def kernel_timer(self) -> KernelTimer:
        return self.model.devices.kernel_timer(self.model.inputs.call, self.preparation())

    def machine_limits(self) -> Limits:
        model = self.model
        tensors = [*model.runnable.tensors, *trees.tensors(model.inputs.fed)]
        with self.conditions():
            return Limits.for_tensors(model.feed.device, tensors, model.autocast_dtype)

    # Memory

    @property
    def weight_bytes(self) -> int:
        runnable = self.model.runnable
        return memory.weight_bytes(runnable.module) or memory.tensor_bytes(runnable.tensors)

    @property
    def longest_input(self) -> int | None:
        """The model's maximum context length, if its config gives one."""
        module = compile_internals.uncompiled(self.model.module)
        is_known = config_inputs.is_from_transformers(module)
        return config_inputs.most_tokens(module) if is_known else None

    def footprint(self, gauge: memory.Gauge) -> Footprint:
        """The memory of one more sample. The caller has entered `conditions`."""
        meter, inputs = memory.Meter(gauge), self.model.inputs
        inputs.call.run(1)
        others = memory.tensor_bytes(inputs.fed) + meter.read().peak
        return Footprint({"call": {"weights": self.weight_bytes, "activations": others}})

    def predicted_footprint(self, gauge: memory.Gauge, as_on_gpu: bool) -> Footprint:
        """Predicts `footprint` on fake tensors. Work that cannot change the peak may be skipped."""
        return self.footprint(gauge)
