"""Reads an allocator's statistics during one call."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from torchbench_native._native import core
from torchbench_native.host.counting import weights
from torchbench_native.models import trees

# Returns three byte counts: allocated so far, held now, and the peak since the last reading.
Gauge = Callable[[], tuple[int, int, int]]


def device_gauge(device: torch.device) -> Gauge | None:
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
    """Context manager that yields the device's gauge, or None if its allocator is unreadable."""
    if device.type != "cpu":
        yield device_gauge(device)
        return
    try:
        yield core.read_allocations if core.track_allocations(True) else None
    finally:
        core.track_allocations(False)


class Reading(NamedTuple):
    """A reading of memory, in bytes above what was held at the start."""

    held: int
    peak: int  # since the previous reading


class Meter:
    """Reads a gauge relative to what was held when the meter was created."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge, self._start = gauge, gauge()[1]

    def read(self) -> Reading:
        _, held, peak = self._gauge()
        return Reading(held - self._start, peak - self._start)


def tensor_bytes(value: Any) -> int:
    """The total size of the tensors anywhere inside a value, counting each tensor once."""
    found = {weights.identity(each): each for each in trees.tensors_within(value)}
    return sum(map(weights.stored_bytes, found.values()))


def weight_bytes(*modules: torch.nn.Module | None) -> int:
    held = (each for module in modules if module is not None for each in weights.held_by(module))
    sizes = map(weights.sizes, weights.once_each(held))
    return sum(each.get("parameter_bytes", 0) + each.get("buffer_bytes", 0) for each in sizes)
