"""Measures a device's peak FLOP/s and memory bandwidth, and how close a layer comes to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, cast

import torch

from torchbench_native._native import core
from torchbench_native._native.sample_buffer import BUFFER_BYTES, read_samples
from torchbench_native.results.metrics import MachineLimits
from torchbench_native.system import available_bytes, cache_sizes

_TRIES = 5
_MATRIX_SIDES = (256, 512, 1024, 2048, 4096, 8192)
_LONG_ENOUGH_NS = 15e6
_ROW_LENGTH = 1024
_LEAST_BUFFER, _MOST_BUFFER = 128 << 20, 1 << 30


def _best_ns(action: Callable[[], object], device: torch.device) -> float:
    call = core.python_call(action)
    buffer = bytearray(BUFFER_BYTES)
    timer = None if device.type == "cpu" else core.event_timer(str(device))
    core.record(call, buffer, _TRIES, device=timer)
    return min(read_samples(buffer)["device" if timer else "elapsed"])


def _buffer_bytes(device: torch.device) -> int:
    """The size of a bandwidth test buffer: twice the largest cache, so that it is never cached."""
    if free := getattr(torch.get_device_module(device), "mem_get_info", None):
        # Large, so that launch time is negligible.
        return int(min(_MOST_BUFFER, free(device)[0] / 4))
    caches = [_LEAST_BUFFER // 2, *cache_sizes()]
    return int(min(2 * max(caches), _MOST_BUFFER, available_bytes() / 8))


def _arithmetic_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The highest FLOP/s over the matrix layouts that models use, each of which has its own kernel.

    On a CPU without instructions for 16-bit floats, a plain product of two such matrices uses a
    fallback. That is several times slower than a linear layer's product, whose weight is
    transposed.
    """
    rate = 0.0
    for side in _MATRIX_SIDES:
        a, b, out = (torch.rand(side, side, device=device).to(dtype) for _ in range(3))
        times = []
        for left, right in ((a, b), (a, b.T), (a[:1], b.T)):
            product = functools.partial(torch.mm, left, right, out=out[: len(left)])
            times.append(_best_ns(product, device))
            rate = max(rate, 2 * len(left) * side**2 / times[-1] * 1e9)
        if max(times) > _LONG_ENOUGH_NS:
            break
    return rate


def _bandwidth(device: torch.device) -> float:
    """The higher bandwidth of a copy and of a pure read, which is how decoding uses weights."""
    both = torch.ones(2, _buffer_bytes(device) // 4 // _ROW_LENGTH, _ROW_LENGTH, device=device)
    (source, target), rows = both, both.flatten(0, 1)
    actions = (lambda: target.copy_(source), lambda: torch.mm(rows[:1], rows.T))
    return both.nbytes / min(_best_ns(each, device) for each in actions) * 1e9


@dataclass(frozen=True)
class Limits:
    """The roofline of one device."""

    flops_per_second: float
    bytes_per_second: float
    dtype: str

    @classmethod
    def measure(cls, device: torch.device, dtype: torch.dtype) -> Limits:
        name = str(dtype).removeprefix("torch.")
        return cls(_arithmetic_rate(device, dtype), _bandwidth(device), name)

    @classmethod
    def for_tensors(
        cls, device: torch.device, tensors: Iterable[torch.Tensor], autocast: torch.dtype | None
    ) -> Limits:
        """Measures the limits in the autocast dtype, or else in the largest tensor's dtype."""
        # Weights of 8 bits or fewer are widened for most products, and torch.mm refuses them.
        floating = [each for each in tensors if each.is_floating_point() and each.itemsize > 1]
        own = max(floating, key=torch.numel).dtype if floating else torch.float32
        return cls.measure(device, autocast or own)

    def stored(self) -> MachineLimits:
        return cast(MachineLimits, asdict(self))

    def nearness(self, macs: int, moved_bytes: int, nanoseconds: float) -> dict[str, Any]:
        """Returns whether work is compute-bound or memory-bound, and its share of that limit.

        The result is empty if the work beat a limit, through a cache or another algorithm, because
        the roofline model then does not apply.
        """
        needs = {
            "compute": 2 * macs / self.flops_per_second,
            "memory": moved_bytes / self.bytes_per_second,
        }
        bound = max(needs, key=needs.__getitem__)
        share = needs[bound] * 1e9 / nanoseconds
        return {"bound": bound, "share_of_limit": share} if 0 < share <= 1 else {}
