"""An accelerator, through torch's generic device interface."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.errors import UsageError

_UNKNOWN_L2_BYTES = 128 << 20


class Accelerator:
    def __init__(self, device: torch.device, flush_l2: bool, undo: contextlib.ExitStack) -> None:
        self._module = torch.get_device_module(device)
        self._index = (
            torch.accelerator.current_device_index() if device.index is None else device.index
        )
        undo.enter_context(torch.random.fork_rng([self._index], device_type=device.type))
        self.timer = core.event_timer(f"{device.type}:{self._index}")
        properties = self._ask("get_device_properties")
        self.name = str(getattr(properties, "name", device.type))
        self._scratch = None
        if flush_l2:
            # Twice the cache, since its replacement order is not strict.
            size = 2 * (getattr(properties, "L2_cache_size", 0) or _UNKNOWN_L2_BYTES)
            self._scratch = torch.empty(size, dtype=torch.uint8, device=device)
        self._peak: int | None = None

    def _ask(self, function: str) -> Any:
        """Backends differ in what they offer."""
        found = getattr(self._module, function, None)
        return found(self._index) if found else None

    def flush_l2(self) -> None:
        if self._scratch is not None:
            self._scratch.zero_()

    def start_block(self) -> None:
        self._ask("reset_peak_memory_stats")
        self._allocated = self._ask("memory_allocated")

    def end_block(self) -> None:
        peak = self._ask("max_memory_allocated")
        if peak is not None and self._allocated is not None:
            self._peak = max(self._peak or 0, peak - self._allocated)

    @property
    def peak_bytes(self) -> int | None:
        """The most that calls held on top of the weights, the inputs and anything else there."""
        return self._peak


def accelerator_for(
    device: torch.device, flush_l2: bool, undo: contextlib.ExitStack
) -> Accelerator | None:
    if device.type not in ("cpu", "meta"):
        return Accelerator(device, flush_l2, undo)
    if flush_l2:
        raise UsageError("--flush-l2 is for accelerators.", "Add --device cuda, or leave it out.")
    return None
