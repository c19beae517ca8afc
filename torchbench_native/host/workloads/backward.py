"""What --train times: a forward and a backward pass, with no optimiser step."""

from collections.abc import Callable
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import outputs


def backward_from(output: Any, name: str, required: bool) -> None:
    """Without `required`, a function with nothing to differentiate is taken to do that itself."""
    roots = [tensor for tensor in outputs.tensors_in(output) if tensor.requires_grad]
    if roots:
        torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
    elif required:
        raise UsageError(
            f"No output of {name} depends on anything trainable, so it has no backward pass.",
            "Leave --train out, or use a model that is not frozen.",
        )


def with_backward(function: Callable[..., Any], name: str, required: bool) -> Callable[..., Any]:
    def step(*args: Any, **kwargs: Any) -> Any:
        backward_from(output := function(*args, **kwargs), name, required)
        return output

    return step
