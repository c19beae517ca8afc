"""The machine's side of the conditions."""

from __future__ import annotations

import contextlib
import datetime
import os
import platform
import re
from typing import Any

from torchbench_native.models import resources

# Only these are recorded: the rest of the environment may hold secrets.
_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "OMP_PROC_BIND")


def _cpu() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as stream:
        if found := re.search(r"^model name\s*:\s*(.+)", stream.read(4096), re.MULTILINE):
            return found[1]
    return platform.machine()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine() -> dict[str, Any]:
    return {
        "time": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": _cpu(),
        "cores": usable_cores(),
        "cgroup_cpu_quota": resources.cpu_quota(),
        "load_average": list(os.getloadavg()),
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }
