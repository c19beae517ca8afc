"""Reads an allocator's books during one call."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from torchbench_native._native import core
from torchbench_native.host.counting import weights
from torchbench_native.models import trees

# Bytes: allocated so far, held now, and the most held since the last reading.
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
    """None where the allocator cannot be read."""
    if device.type != "cpu":
        yield device_gauge(device)
        return
    try:
        yield core.read_allocations if core.track_allocations(True) else None
    finally:
        core.track_allocations(False)


class Reading(NamedTuple):
    """Bytes above what was held at the start."""

    held: int
    peak: int  # since the reading before


class Meter:
    """A gauge that starts at 0 when this is made."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge, self._start = gauge, gauge()[1]

    def read(self) -> Reading:
        _, held, peak = self._gauge()
        return Reading(held - self._start, peak - self._start)


def tensor_bytes(value: Any) -> int:
    """Of the tensors anywhere within it, each once."""
    found = {weights.identity(each): each for each in trees.tensors_within(value)}
    return sum(map(weights.stored_bytes, found.values()))


def weight_bytes(*modules: torch.nn.Module | None) -> int:
    held = (each for module in modules if module is not None for each in weights.held_by(module))
    sizes = map(weights.sizes, weights.once_each(held))
    return sum(each.get("parameter_bytes", 0) + each.get("buffer_bytes", 0) for each in sizes)
