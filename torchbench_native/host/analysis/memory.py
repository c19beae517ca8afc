"""Reads an allocator's books during one call."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from torchbench_native._native import core

# Bytes: allocated so far, held now, and the most held since the last reading.
Gauge = Callable[[], tuple[int, int, int]]


def _device_gauge(device: torch.device) -> Gauge | None:
    backend = torch.get_device_module(device)
    if not hasattr(backend, "memory_stats"):
        return None

    def read() -> tuple[int, int, int]:
        stats = backend.memory_stats(device)
        backend.reset_peak_memory_stats(device)
        names = ("allocated", "current", "peak")
        total, held, peak = (stats.get(f"allocated_bytes.all.{name}", 0) for name in names)
        return total, held, peak

    return read


@contextlib.contextmanager
def gauge_for(device: torch.device) -> Iterator[Gauge | None]:
    """None where the allocator cannot be read."""
    if device.type != "cpu":
        yield _device_gauge(device)
        return
    try:
        yield core.read_allocations if core.track_allocations(True) else None
    finally:
        core.track_allocations(False)
