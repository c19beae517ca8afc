"""Finds the accelerator that a model's calls must wait for, even if only the calls reveal it."""

import contextlib
import time
from collections.abc import Callable

import torch

from torchbench_native._native import core, sample_buffer
from torchbench_native._native.sample_buffer import SampleBuffer
from torchbench_native.errors import UsageError
from torchbench_native.host.devices import accelerators, kernel_time
from torchbench_native.host.devices.gpu_monitor import GpuMonitor
from torchbench_native.host.inputs.feeding import Feed
from torchbench_native.models import trees
from torchbench_native.models.runnable import Runnable
from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec


class DeviceWatch:
    """Watches each block of calls for use of an accelerator, and updates the feed's `device`."""

    def __init__(
        self, spec: ModelSpec, model: Runnable, feed: Feed, undo: contextlib.ExitStack
    ) -> None:
        self._spec, self._feed, self._undo = spec, feed, undo
        self._detector: accelerators.DeviceUseDetector | None = None
        self._returned = 0
        self.accelerator: accelerators.Accelerator | None = None
        self._notices: list[Notice] = []
        holding = [each.device for each in model.tensors if not each.is_meta]
        if not (
            spec.runtime_options.device or model.made_for or holding or trees.tensors(feed.turns[0])
        ):
            # A closure exposes no tensors, but may run on these devices.
            holding = accelerators.in_use()
            feed.device = holding[0] if holding else feed.device
        if accelerators.is_accelerator(feed.device):
            self.accelerator = accelerators.Accelerator(
                feed.device, holding, spec.work.flush_l2, undo
            )
        elif spec.work.flush_l2:
            cause = "--flush-l2 is for accelerators."
            raise UsageError(cause, "Add --device cuda, or leave --flush-l2 out.")

    @property
    def _monitor(self) -> GpuMonitor | None:
        return self.accelerator.monitor if self.accelerator else None

    def as_current(self) -> contextlib.AbstractContextManager[object]:
        device = self.accelerator
        return accelerators.as_current(device.place) if device else contextlib.nullcontext()

    def settings(self) -> Settings:
        name: Settings = {"device_name": self.accelerator.name if self.accelerator else None}
        return name | (self._monitor.settings() if self._monitor else {})

    def metrics(self) -> Metrics:
        memory = self.accelerator.memory() if self.accelerator else {}
        return memory | (self._monitor.metrics() if self._monitor else {})

    def notices(self) -> list[Notice]:
        return self._notices + (self._monitor.notices(self._spec.name) if self._monitor else [])

    def after_samples(self) -> None:
        if self._monitor:
            self._monitor.read()

    def kernel_timer(
        self, call: core.Call, before: Callable[[], None] | None
    ) -> kernel_time.KernelTimer:
        """Returns a timer that makes extra calls. `before` is run before each of them."""
        assert self.accelerator is not None
        device = self.accelerator
        return kernel_time.KernelTimer(device.backend, device.drain, call.run, before)

    def before_block(self) -> None:
        is_known = self.accelerator or self._spec.runtime_options.device
        self._detector = None if is_known else accelerators.DeviceUseDetector()

    def calls_returned(self) -> None:
        self._returned = time.monotonic_ns()
        if self._detector:
            self._detector.glance()

    def follow_any_used(self, buffer: SampleBuffer, is_first_block: bool) -> None:
        if not (self._detector and (used := self._detector.wait())):
            return
        sample_buffer.lengthen_last_sample(buffer, time.monotonic_ns() - self._returned)
        self._feed.device = device = torch.device(used[0])
        self.accelerator = accelerators.Accelerator(device, used, False, self._undo)
        if not is_first_block:
            message = f"{self._spec.name} was found to use {device} only after its first call."
            advice = (
                f"Earlier calls were timed without waiting for the device. Add --device {device}."
            )
            self._notices.append(Notice("late_device", message, advice))
