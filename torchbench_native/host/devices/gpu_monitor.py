"""Reads a GPU's limits, clocks and other processes from NVIDIA's driver."""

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
_THROTTLES = {  # NVML's bit masks, without those for idling and deliberately locked clocks
    "its power limit": 0x4 | 0x80,
    "its temperature": 0x20 | 0x40,
    "a hardware slowdown": 0x8,
}
_PAUSE_SECONDS = 0.2  # between readings: each takes milliseconds, in which the device is idle
_NOTABLE_SHARE = 0.1  # the share of readings above which throttling is reported


def _others_among(listed: list[int]) -> int:
    if len(listed) < 2:
        return 0
    ours = system.related_processes()
    if listed.count(os.getpid()) == 1:
        return len(set(listed) - ours)
    # In a container, the driver lists the host's process ids, or the same id for every process. The
    # ids cannot be matched to ours, so only their number is compared.
    return max(0, len(listed) - max(1, sum(map(system.has_cuda_open, ours))))


class GpuMonitor:
    """Monitors a GPU through NVML, with readings taken straight after blocks of calls.

    If the driver withholds a reading, a notice says so.
    """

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
            advice = "Watch `nvidia-smi` during the run."
            self._unwatched = Notice("gpu_unwatched", f"{message} (NVML: {error}).", advice)

    def _ask(self, what: str, *arguments: int) -> Any:
        if self._nvml is not None:
            # Old releases lack some functions.
            with contextlib.suppress(self._nvml.NVMLError, AttributeError):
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
        # Some containers get an empty list, without even this process. That proves nothing.
        if processes := self._ask("ComputeRunningProcesses"):
            self._others = max(self._others or 0, _others_among([each.pid for each in processes]))
        self._read_at = time.monotonic()

    def metrics(self) -> Metrics:
        if not (clocks := self._clocks):
            return {}
        return {"sm_clock_mhz": median(clocks), "lowest_sm_clock_mhz": min(clocks)}

    def _unanswered(self) -> list[Notice]:
        """Returns a notice if the driver did not report throttling or sharing either way."""
        unknown = ["throttled"] if not self._reasons else []
        unknown += ["was shared"] if self._others is None else []
        if not unknown or self._read_at == -math.inf:
            return []
        message = f"Whether the GPU {' or '.join(unknown)} is not known: NVML did not report it."
        return [Notice("gpu_unwatched", message, "Watch `nvidia-smi` during the run.")]

    def notices(self, name: str) -> list[Notice]:
        found = [self._unwatched] if self._unwatched else self._unanswered()
        for cause, bits in _THROTTLES.items():
            if sum(bool(each & bits) for each in self._reasons) > _NOTABLE_SHARE * len(
                self._reasons
            ):
                message = f"The GPU was throttled by {cause} while {name} was timed."
                advice = (
                    "For repeatable times, lock the GPU at a lower clock with `nvidia-smi -lgc`."
                )
                found.append(Notice("gpu_throttled", message, advice))
        if self._others:
            message = f"Another process was on the GPU while {name} was timed."
            advice = (
                "If that process was busy, the times are longer and noisier. `nvidia-smi` lists it."
            )
            found.append(Notice("gpu_shared", message, advice))
        return found
