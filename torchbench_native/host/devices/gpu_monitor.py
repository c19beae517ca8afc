"""What NVIDIA's driver tells of a GPU: its limits, its clock, and who else is on it."""

import contextlib
import math
import os
import time
from statistics import median
from typing import Any

from torchbench_native import system
from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice

_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_THROTTLES = {  # NVML's bits. Idling, and a clock that was locked on purpose, are not among them.
    "its power limit": 0x4 | 0x80,
    "its temperature": 0x20 | 0x40,
    "a hardware slowdown": 0x8,
}
_PAUSE_SECONDS = 0.2  # a reading takes milliseconds, in which the device is idle
_NOTABLE_SHARE = 0.1  # of the readings


def _others_among(listed: list[int]) -> int:
    if len(listed) < 2:
        return 0
    ours = system.related_processes()
    if listed.count(os.getpid()) == 1:
        return len(set(listed) - ours)
    # In a container, the driver gives the host's numbers or one for all, which can only be counted.
    return max(0, len(listed) - max(1, sum(map(system.has_cuda_open, ours))))


class GpuMonitor:
    """It is read straight after blocks of calls. What a driver will not say gets a notice."""

    def __init__(self, uuid: str) -> None:
        self._nvml: Any = None
        self._unwatched: Notice | None = None
        self._clocks: list[int] = []
        self._reasons: list[int] = []
        self._others: int | None = None
        self._read_at = -math.inf
        message = "Whether the GPU throttled or was shared is not known"
        try:
            import pynvml
        except ImportError:
            self._unwatched = Notice(
                "gpu_unwatched", f"{message}.", "Run `pip install nvidia-ml-py`."
            )
            return
        try:
            pynvml.nvmlInit()
            self._handle, self._nvml = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"), pynvml
        except pynvml.NVMLError as error:
            advice = "Watch `nvidia-smi` meanwhile."
            self._unwatched = Notice("gpu_unwatched", f"{message} (NVML: {error}).", advice)

    def _ask(self, what: str, *arguments: int) -> Any:
        if self._nvml is not None:
            with contextlib.suppress(self._nvml.NVMLError, AttributeError):  # of an old release
                return getattr(self._nvml, f"nvmlDeviceGet{what}")(self._handle, *arguments)
        return None

    def settings(self) -> Settings:
        found: Settings = {}
        if self._nvml is not None:
            version = self._nvml.nvmlSystemGetDriverVersion()
            found["driver"] = os.fsdecode(version)  # bytes, in old releases
        if clock := self._ask("MaxClockInfo", _SM_CLOCK):
            found["max_sm_clock_mhz"] = clock
        if clock := self._ask("MaxClockInfo", _MEMORY_CLOCK):
            found["max_memory_clock_mhz"] = clock
        if milliwatts := self._ask("EnforcedPowerLimit"):
            found["power_limit_watts"] = milliwatts / 1000
        if self._others is not None:
            found["other_device_processes"] = self._others
        return found

    def read(self) -> None:
        if time.monotonic() - self._read_at < _PAUSE_SECONDS:
            return
        reasons = self._ask("CurrentClocksEventReasons")
        if reasons is None:
            reasons = self._ask("CurrentClocksThrottleReasons")  # its name before driver 535
        if reasons is not None:
            self._reasons.append(reasons)
        if clock := self._ask("ClockInfo", _SM_CLOCK):
            self._clocks.append(clock)
        # A list without even this process, as some containers get, shows nothing.
        if processes := self._ask("ComputeRunningProcesses"):
            self._others = max(self._others or 0, _others_among([each.pid for each in processes]))
        self._read_at = time.monotonic()

    def metrics(self) -> Metrics:
        if not (clocks := self._clocks):
            return {}
        return {"sm_clock_mhz": median(clocks), "lowest_sm_clock_mhz": min(clocks)}

    def _unanswered(self) -> list[Notice]:
        """A driver that refuses a question has not shown that all was well."""
        unknown = ["throttled"] if not self._reasons else []
        unknown += ["was shared"] if self._others is None else []
        if not unknown or self._read_at == -math.inf:
            return []
        message = f"Whether the GPU {' or '.join(unknown)} is not known: NVML would not say."
        return [Notice("gpu_unwatched", message, "Watch `nvidia-smi` meanwhile.")]

    def notices(self, name: str) -> list[Notice]:
        found = [self._unwatched] if self._unwatched else self._unanswered()
        for cause, bits in _THROTTLES.items():
            if sum(bool(each & bits) for each in self._reasons) > _NOTABLE_SHARE * len(
                self._reasons
            ):
                message = f"The GPU was throttled by {cause} while {name} was timed."
                advice = "For times that repeat, lock a lower clock with `nvidia-smi -lgc`."
                found.append(Notice("gpu_throttled", message, advice))
        if self._others:
            message = f"Another process was on the GPU while {name} was timed."
            advice = "If it was at work, times are longer and noisier. `nvidia-smi` lists it."
            found.append(Notice("gpu_shared", message, advice))
        return found
