"""A block of training steps on an accelerator, queued one after another as a real loop queues them.

A loop does not wait for the device between steps, so the host prepares one step while the device
finishes the one before. To the native timing loop the whole block is one sample, with one wait at
its end. This module then replaces that sample with the steps' own times, from the device's events.
"""

import time
from collections.abc import Callable

import torch

from torchbench_native._native import sample_buffer
from torchbench_native._native.sample_buffer import SampleBuffer
from torchbench_native.host.workloads.train.clock import StepClock

# The final wait takes a little time even if the device is idle by then.
_HARMLESS_WAIT_NS, _HARMLESS_WAIT_SHARE = 200e3, 0.02


class Pipeline:
    """One block of steps. The first step only fills the device's queue, and is not a sample."""

    def __init__(
        self,
        clock: StepClock,
        device: torch.device,
        samples: int,
        steps_in_sample: int,
        before_sample: Callable[[], None],
    ) -> None:
        """Sets up a block. `before_sample` must not wait for the device."""
        self._clock, self._device, self._before_sample = clock, device, before_sample
        self._steps_in_sample, self._steps_taken = steps_in_sample, 0
        self._host_ns: list[int] = []  # host time of the first step, then of each sample
        self.steps = 1 + samples * steps_in_sample

    def run(self, step: Callable[[], torch.Tensor]) -> torch.Tensor:
        """Queues the block's next step, and returns its loss."""
        index, self._steps_taken = self._steps_taken, self._steps_taken + 1
        if index == 0 or (index - 1) % self._steps_in_sample == 0:
            if index:
                self._before_sample()
            self._clock.start_sample(self._device)
            self._host_ns.append(0)
        began = time.monotonic_ns()
        loss = step()
        if index % self._steps_in_sample == 0:
            self._clock.end_sample()
        self._host_ns[-1] += time.monotonic_ns() - began
        return loss

    def write_samples(self, buffer: SampleBuffer) -> None:
        """Replaces the native loop's one sample, which ended when the whole device was idle."""
        whole_ns = sample_buffer.last_sample(buffer)
        spans, between_events_ns = self._clock.spans(len(self._host_ns))
        # Events cover only one stream. Work queued on another stream shows only in the final wait.
        unseen_ns = whole_ns - between_events_ns
        if unseen_ns < max(_HARMLESS_WAIT_NS, _HARMLESS_WAIT_SHARE * whole_ns):
            unseen_ns = 0
        share_ns = unseen_ns * self._steps_in_sample / self.steps
        steps = zip(spans[1:], self._host_ns[1:], strict=True)
        samples = [
            {"elapsed": span + share_ns, "host": host, "device": span} for span, host in steps
        ]
        sample_buffer.write_samples(buffer, samples)
