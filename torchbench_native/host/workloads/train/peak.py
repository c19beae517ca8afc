"""Breaks down a training step's memory at each moment when it may peak."""

import contextlib
from collections.abc import Iterator

import torch

from torchbench_native.host.counting.memory import Gauge, Meter, tensor_bytes
from torchbench_native.host.workloads.train.clock import StepClock
from torchbench_native.results.details.footprint import Parts


class PeakWatch:
    """Reads the allocator as each part of a step begins, and as each gradient is finished.

    For each interval between readings, activations are the memory other than gradients that is held
    at either end. Temporaries are the rest of the interval's peak.
    """

    def __init__(self, gauge: Gauge, parameters: list[torch.nn.Parameter]) -> None:
        self._meter, self._parameters = Meter(gauge), parameters
        self._gradients: dict[int, int] = {}
        self._held_before = self._gradients_before = self._parts_begun = 0
        self.moments: dict[str, Parts] = {}

    def _read(self, name: str) -> None:
        reading, gradients = self._meter.read(), sum(self._gradients.values())
        rest = max(0, reading.peak - self._gradients_before)
        ends = self._held_before - self._gradients_before, reading.held - gradients
        activations = min(rest, max(0, *ends))
        self.moments[f"{self._parts_begun}: {name}"] = {
            "gradients": self._gradients_before,
            "activations": activations,
            "temporaries": rest - activations,
        }
        self._held_before, self._gradients_before = reading.held, gradients

    def _on_part(self, part: str) -> None:
        self._gradients = {i: tensor_bytes(each.grad) for i, each in enumerate(self._parameters)}
        self._read(f"before {part}")
        self._parts_begun += 1

    @contextlib.contextmanager
    def watching(self, clock: StepClock) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for index, parameter in enumerate(self._parameters):

                def on_gradient(own: torch.Tensor, index: int = index) -> None:
                    self._gradients[index] = tensor_bytes(own.grad)
                    self._read(f"gradient {index}")

                undo.enter_context(parameter.register_post_accumulate_grad_hook(on_gradient))
            clock.listener = self._on_part
            undo.callback(setattr, clock, "listener", None)
            yield
        self._on_part("the end")
