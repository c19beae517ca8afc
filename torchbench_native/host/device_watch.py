"""Which accelerator a model's calls must wait for, even one that only the calls reveal."""

import contextlib
import time

import torch

from torchbench_native._native import sample_buffer
from torchbench_native._native.sample_buffer import SampleBuffer
from torchbench_native.errors import UsageError
from torchbench_native.host import devices
from torchbench_native.host.feeding import Feed
from torchbench_native.models import trees
from torchbench_native.models.runnable import Runnable
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec


class DeviceWatch:
    """It is told of each block of calls, and keeps the feed's `device` true."""

    def __init__(
        self, spec: ModelSpec, model: Runnable, feed: Feed, undo: contextlib.ExitStack
    ) -> None:
        self._spec, self._feed, self._undo = spec, feed, undo
        self._detector: devices.DeviceUseDetector | None = None
        self._returned = 0
        self.accelerator: devices.Accelerator | None = None
        self.notices: list[Notice] = []
        holding = [each.device for each in model.tensors if not each.is_meta]
        if not (spec.runtime_options.device or holding or trees.tensors(feed.turns[0])):
            holding = devices.in_use()  # a closure shows no tensors, and may well run there
            feed.device = holding[0] if holding else feed.device
        if devices.is_accelerator(feed.device):
            self.accelerator = devices.Accelerator(feed.device, holding, spec.work.flush_l2, undo)
        elif spec.work.flush_l2:
            cause = "--flush-l2 is for accelerators."
            raise UsageError(cause, "Add --device cuda, or leave it out.")

    def before_block(self) -> None:
        is_known = self.accelerator or self._spec.runtime_options.device
        self._detector = None if is_known else devices.DeviceUseDetector()

    def calls_returned(self) -> None:
        self._returned = time.monotonic_ns()
        if self._detector:
            self._detector.glance()

    def follow_any_used(self, buffer: SampleBuffer, is_first_block: bool) -> None:
        if not (self._detector and (used := self._detector.wait())):
            return
        sample_buffer.lengthen_last_sample(buffer, time.monotonic_ns() - self._returned)
        self._feed.device = device = torch.device(used[0])
        self.accelerator = devices.Accelerator(device, used, False, self._undo)
        if not is_first_block:
            message = f"{self._spec.name} was seen to use {device} only after its first call."
            advice = f"The calls before that were not waited for. Add --device {device}."
            self.notices.append(Notice("late_device", message, advice))
