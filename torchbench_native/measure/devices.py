"""An accelerator, through torch's generic device interface."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.errors import UsageError

_UNKNOWN_L2_BYTES = 128 << 20
_LONGER_THAN_AN_IDLE_WAIT_NS = 1e6


def is_accelerator(device: torch.device | str | None) -> bool:
    return device is not None and torch.device(device).type not in ("cpu", "meta")


def _books(entry: str) -> dict[torch.device, int]:
    """One entry for each accelerator. Empty unless this process has started them, from C++ too."""
    kind = torch.accelerator.current_accelerator()
    if kind is None or not torch.accelerator.memory_stats(0):
        return {}
    return {
        torch.device(kind.type, index): torch.accelerator.memory_stats(index).get(entry, 0)
        for index in range(torch.accelerator.device_count())
    }


def started() -> bool:
    return any(_books("allocation.all.allocated").values())


def held_bytes() -> int:
    return sum(_books("allocated_bytes.all.current").values())


def in_use() -> list[torch.device]:
    """Those that can be waited for. Asking any other would start it."""
    reserved = _books("reserved_bytes.all.current")
    holding = [device for device, count in reserved.items() if count]
    return holding or [d for d in reserved if d.index == torch.accelerator.current_device_index()]


def seed_all(seed: int) -> None:
    """Starts no device: torch keeps the seed until one is used."""
    if (kind := torch.accelerator.current_accelerator()) is not None:
        getattr(torch.get_device_module(kind), "manual_seed_all", int)(seed)


class Lookout:
    """Sees calls use an accelerator that their weights and inputs do not show, as closures do."""

    def __init__(self) -> None:
        for device in in_use():
            torch.accelerator.synchronize(device)
        self._allocations = _books("allocation.all.allocated")

    def wait(self) -> list[torch.device]:
        """Waits for the devices, and gives those that were used since this was made."""
        busy = []
        for device in in_use():
            began = time.monotonic_ns()
            queued = not torch.accelerator.current_stream(device).query()
            torch.accelerator.synchronize(device)  # other streams show only in how long this takes
            busy += [device] * (
                queued or time.monotonic_ns() - began > _LONGER_THAN_AN_IDLE_WAIT_NS
            )
        counts = _books("allocation.all.allocated")
        return [
            d for d, count in counts.items() if d in busy or count > self._allocations.get(d, 0)
        ]


class Accelerator:
    def __init__(
        self,
        device: torch.device,
        others: Iterable[torch.device],
        flush_l2: bool,
        undo: contextlib.ExitStack,
    ) -> None:
        """A sample also waits for the `others`, over which a model may be split."""
        self._module = torch.get_device_module(device)
        self._index = (
            torch.accelerator.current_device_index() if device.index is None else device.index
        )
        undo.enter_context(torch.random.fork_rng([self._index], device_type=device.type))
        indices = {each.index for each in others if each.type == device.type} - {self._index}
        self.timer = core.event_timer(f"{device.type}:{self._index}", sorted(indices))
        properties = self._ask("get_device_properties")
        self.name = str(getattr(properties, "name", device.type))
        self._scratch = None
        if flush_l2:
            # Twice the cache, since its replacement order is not strict.
            size = 2 * (getattr(properties, "L2_cache_size", 0) or _UNKNOWN_L2_BYTES)
            self._scratch = torch.empty(size, dtype=torch.uint8, device=device)
        self._allocated: int | None = None
        self._peaks: list[int] = []

    def _ask(self, function: str) -> Any:
        """Backends differ in what they offer."""
        found = getattr(self._module, function, None)
        return found(self._index) if found else None

    def seed(self, seed: int) -> None:
        with torch.accelerator.device_index(self._index):
            self._module.manual_seed(seed)

    def flush_l2(self) -> None:
        if self._scratch is not None:
            self._scratch.zero_()

    def start_calls(self) -> None:
        self._ask("reset_peak_memory_stats")
        self._allocated = self._ask("memory_allocated")

    def end_calls(self) -> None:
        if self._allocated is not None:
            peak = self._ask("max_memory_allocated") - self._allocated
            self._peaks[1:] = [max([peak, *self._peaks[1:]])]
        self._allocated = None

    @property
    def peak_bytes(self) -> int | None:
        """The most that a call held on top of the weights, the inputs and anything else there.

        The first call counts only if there was no other: it tunes kernels and takes workspaces.
        """
        return self._peaks[-1] if self._peaks else None


def accelerator_for(
    device: torch.device, others: Iterable[torch.device], flush_l2: bool, undo: contextlib.ExitStack
) -> Accelerator | None:
    if is_accelerator(device):
        return Accelerator(device, others, flush_l2, undo)
    if flush_l2:
        raise UsageError("--flush-l2 is for accelerators.", "Add --device cuda, or leave it out.")
    return None
