"""Implements --autocast for models that torch runs."""

from collections.abc import Callable
from typing import Any

import torch

from torchbench_native.models.inputs.input_values import torch_dtype


def dtype_for(asked: bool | str, device: torch.device) -> torch.dtype:
    named = torch_dtype(asked) if isinstance(asked, str) else None
    return named or torch.get_autocast_dtype(device.type)


def with_autocast(
    function: Callable[..., Any], dtype: torch.dtype, device: torch.device
) -> Callable[..., Any]:
    """Wraps a function so that it runs under autocast.

    Autocast is entered for each call, as in a server, so each call casts the weights again.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device.type, dtype):
            return function(*args, **kwargs)

    return call
