"""How much this process may use: the machine's resources, less what its control groups deny."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _groups(controller: str, proc: Path, root: Path) -> Iterator[Path]:
    """This process's groups and those above them, in either cgroup version."""
    for line in _text(proc / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            mount = root / controller if controllers else root
            yield from (mount / folder for folder in (relative, *relative.parents))


def cpu_quota(proc: Path = _PROC, root: Path = _CGROUPS) -> float | None:
    """In cores; None without a limit."""
    quotas = []
    for group in _groups("cpu", proc, root):
        version_1 = (_text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        with contextlib.suppress(ValueError):
            quota, period = map(int, (_text(group / "cpu.max") or " ".join(version_1)).split())
            if quota > 0:
                quotas.append(quota / period)
    return min(quotas, default=None)


def available_bytes(proc: Path = _PROC, root: Path = _CGROUPS) -> float:
    found = re.search(r"MemAvailable:\s*(\d+)", _text(proc / "meminfo"))
    available = int(found[1]) * 1024 if found else math.inf
    for group in _groups("memory", proc, root):
        limit = _text(group / "memory.max") or _text(group / "memory.limit_in_bytes")
        # The page cache counts as used, but gives way, so only anonymous memory is subtracted.
        used = re.search(r"^(?:anon|total_rss) (\d+)", _text(group / "memory.stat"), re.MULTILINE)
        if limit.strip().isdigit():
            available = min(available, int(limit) - (int(used[1]) if used else 0))
    return available
