"""The private API of torch's CUDA backend."""

from collections.abc import Callable
from typing import Any

import torch


def spinner(backend: Any) -> Callable[[int], None] | None:
    """Returns the backend's function that queues a kernel spinning for N cycles, if it has one."""
    return getattr(backend, "_sleep", None)


def elementwise_kernel(source: str) -> Callable[..., Any]:
    """Compiles an elementwise kernel with torch's bundled NVRTC, so no CUDA toolkit is needed."""
    from torch.cuda.jiterator import _create_jit_fn

    return _create_jit_fn(source)


def is_in_a_bad_fork() -> bool:
    """Whether this process cannot use its GPU, because the parent touched CUDA before forking.

    Even asking whether there is a GPU initialises enough of CUDA to cause this.
    """
    return bool(torch.cuda._is_in_bad_fork()) and torch.cuda.device_count() > 0


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulating it is many times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
