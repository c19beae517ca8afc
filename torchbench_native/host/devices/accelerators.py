"""An accelerator, through torch's generic device interface."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.host.devices.gpu_monitor import GpuMonitor
from torchbench_native.results.metrics import Metrics

_UNKNOWN_L2_BYTES = 128 << 20


def is_accelerator(device: torch.device | str | None) -> bool:
    return device is not None and torch.device(device).type not in ("cpu", "meta")


def as_current(device: torch.device) -> AbstractContextManager[object]:
    """Makes the device current, so that tensors created on plain "cuda" are beside the weights."""
    make_current = getattr(torch.get_device_module(device), "device", None)
    return (
        make_current(device.index) if make_current and device.index is not None else nullcontext()
    )


def _allocator_stat(entry: str) -> dict[torch.device, int]:
    """Returns one allocator statistic for each accelerator.

    The result is empty unless this process has initialised them, from Python or from C++.
    """
    kind = torch.accelerator.current_accelerator()
    try:
        if kind is None or not torch.accelerator.memory_stats(0):
            return {}
    except RuntimeError:  # a backend without statistics must not stop work on the CPU
        return {}
    return {
        torch.device(kind.type, index): torch.accelerator.memory_stats(index).get(entry, 0)
        for index in range(torch.accelerator.device_count())
    }


def started() -> bool:
    return any(_allocator_stat("allocation.all.allocated").values())


def held_bytes() -> int:
    return sum(_allocator_stat("allocated_bytes.all.current").values())


def in_use() -> list[torch.device]:
    """Returns the accelerators that hold tensors.

    Synchronising any other device might initialise it, which costs hundreds of MB.
    """
    return [
        device for device, count in _allocator_stat("allocated_bytes.all.current").items() if count
    ]


def random_state_kept() -> AbstractContextManager[object]:
    indices = [device.index for device in _allocator_stat("allocated_bytes.all.current")]
    kind = torch.accelerator.current_accelerator()
    if kind is None or not indices:
        return nullcontext()
    return torch.random.fork_rng(indices, device_type=kind.type)


def seed_all(seed: int) -> None:
    """Seeds every accelerator without initialising any: torch keeps the seed until first use."""
    kind = torch.accelerator.current_accelerator()
    if kind is not None and hasattr(module := torch.get_device_module(kind), "manual_seed_all"):
        module.manual_seed_all(seed)


class DeviceUseDetector:
    """Detects calls that use an accelerator although their weights and inputs are on the CPU."""

    def __init__(self) -> None:
        self._streams = {each: torch.accelerator.current_stream(each) for each in in_use()}
        for stream in self._streams.values():
            stream.synchronize()
        self._allocations = _allocator_stat("allocation.all.allocated")
        self._busy: list[torch.device] = []

    def glance(self) -> None:
        """Notes which streams are busy.

        Call it straight after the calls, before short kernels end.
        """
        self._busy = [device for device, stream in self._streams.items() if not stream.query()]

    def wait(self) -> list[torch.device]:
        """Waits for the devices that were used, and returns them."""
        counts, before = _allocator_stat("allocation.all.allocated"), self._allocations
        used = [d for d, count in counts.items() if d in self._busy or count > before.get(d, 0)]
        for device in used:
            torch.accelerator.synchronize(device)
        return used


class Accelerator:
    """The device that calls are timed on: its event timer, its cache and its peak memory."""

    def __init__(
        self, device: torch.device, others: Iterable[torch.device], flush_l2: bool, undo: ExitStack
    ) -> None:
        """Sets up timing on `device`. Samples also wait for `others`, if the model is split."""
        self.backend = torch.get_device_module(device)
        index = device.index
        self._index = torch.accelerator.current_device_index() if index is None else index
        undo.enter_context(torch.random.fork_rng([self._index], device_type=device.type))
        indices = {each.index for each in others if each.type == device.type} - {self._index}
        self._every_index = [*indices, self._index]
        self.timer = core.event_timer(f"{device.type}:{self._index}", sorted(indices))
        properties = self._ask("get_device_properties")
        self.name = str(getattr(properties, "name", device.type))
        self.place, uuid = torch.device(device.type, self._index), getattr(properties, "uuid", None)
        is_nvidias = uuid and device.type != "xpu" and not torch.version.hip
        self.monitor = GpuMonitor(str(uuid)) if is_nvidias else None
        self._scratch = None
        if flush_l2:
            # The buffer is twice the cache's size, because the eviction order is not strict.
            size = 2 * (getattr(properties, "L2_cache_size", 0) or _UNKNOWN_L2_BYTES)
            self._scratch = torch.empty(size, dtype=torch.uint8, device=device)
        self._allocated: int | None = None
        self._peaks: list[tuple[int, int]] = []  # (bytes that a call added, total bytes held)

    def _ask(self, function: str) -> Any:
        """Calls a function of the backend, or returns None if this backend does not have it."""
        found = getattr(self.backend, function, None)
        return found(self._index) if found else None

    def seed(self, seed: int) -> None:
        with torch.accelerator.device_index(self._index):
            self.backend.manual_seed(seed)

    def synchronize(self) -> None:
        torch.accelerator.synchronize(self._index)

    def drain(self) -> None:
        for index in self._every_index:
            self.backend.synchronize(index)

    def flush_l2(self) -> None:
        if self._scratch is not None:
            self._scratch.zero_()

    def start_calls(self) -> None:
        self._ask("reset_peak_memory_stats")
        self._allocated = self._ask("memory_allocated")

    def end_calls(self) -> None:
        if self._allocated is not None:
            most = self._ask("max_memory_allocated")
            self._peaks[1:] = [max([(most - self._allocated, most), *self._peaks[1:]])]
        self._allocated = None

    def memory(self) -> Metrics:
        """Returns the device's memory metrics.

        The first call tunes kernels and allocates workspaces, so it counts only if it was the only
        call.
        """
        found: Metrics = {}
        if self._peaks:
            found["peak_device_bytes"], found["allocated_device_bytes"] = self._peaks[-1]
        if reserved := self._ask("max_memory_reserved"):
            found["reserved_device_bytes"] = reserved
        if free_and_total := self._ask("mem_get_info"):
            found["driver_device_bytes"] = free_and_total[1] - free_and_total[0]
        return found


def load_timer(device: str | None) -> core.DeviceTimer | None:
    return core.event_timer(str(device)) if is_accelerator(device) else None
