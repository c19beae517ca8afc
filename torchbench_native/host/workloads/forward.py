"""The workloads of `run`: a forward pass, or with --train a forward and a backward pass."""

from collections.abc import Callable
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.workloads import denoising
from torchbench_native.host.workloads.interface import Implementation
from torchbench_native.models import outputs


class Forward(Implementation):
    """One sample is a forward pass. A runtime with a C++ runner is called without Python."""

    def __init__(self, model: OpenedModel) -> None:
        super().__init__(model)
        self.is_native = model.runnable.runner is not None

    def step(self) -> Callable[..., Any]:
        return self.model.forward_pass()

    def new_call(self) -> core.Call:
        runner = self.model.runnable.runner
        return super().new_call() if runner is None else runner.calls()


def backward_from(output: Any, model: OpenedModel) -> None:
    """Runs a backward pass from the output.

    A plain function whose output needs no gradient is assumed to run its own backward pass.
    """
    roots = [tensor for tensor in outputs.tensors_in(output) if tensor.requires_grad]
    if roots:
        torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
    elif model.module is not None:
        raise UsageError(
            f"No output of {model.spec.name} depends on a trainable weight, so it has no backward "
            "pass.",
            "Leave --train out, or use a model that is not frozen.",
        )


class ForwardAndBackward(Implementation):
    """One sample is a forward and a backward pass, with no loss and no optimiser step."""

    def step(self) -> Callable[..., Any]:
        forward = self.model.forward_pass()

        def step(*args: Any, **kwargs: Any) -> Any:
            backward_from(output := forward(*args, **kwargs), self.model)
            return output

        return step


def forward_workload(model: OpenedModel) -> Implementation:
    if denoising.is_pipeline(model.runnable.function):
        return denoising.Denoising(model)
    return ForwardAndBackward(model) if model.spec.trains else Forward(model)
