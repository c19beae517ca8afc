"""The private API of torch's CUDA backend."""

from collections.abc import Callable
from typing import Any

import torch


def spinner(backend: Any) -> Callable[[int], None] | None:
    """Queues a kernel that spins for so many cycles. `backend` is torch.cuda or its like."""
    return getattr(backend, "_sleep", None)


def elementwise_kernel(source: str) -> Callable[..., Any]:
    """Compiled by the NVRTC that torch brings, so it needs no CUDA toolkit."""
    from torch.cuda.jiterator import _create_jit_fn

    return _create_jit_fn(source)


def is_in_a_bad_fork() -> bool:
    """Even asking whether there is a GPU starts enough of CUDA that no child can use one."""
    return bool(torch.cuda._is_in_bad_fork()) and torch.cuda.device_count() > 0
