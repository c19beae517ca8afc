"""malloc's state moves a load by 2 to 4 times: what it gave back must be faulted in again."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.measure import meters

_libc = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_TUNING = ("MALLOC_", "GLIBC_TUNABLES", "THP_MEM_ALLOC_ENABLE")


class _MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (
        ("before_hblkhd", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),
        ("before_uordblks", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),
        ("rest", ctypes.c_size_t * 2),
    )


def _name() -> str:
    with contextlib.suppress(OSError):
        maps = Path("/proc/self/maps").read_bytes()
        if found := re.search(rb"/lib(jemalloc|tcmalloc|mimalloc)", maps):
            return found[1].decode()
    return "glibc" if hasattr(_libc, "malloc_trim") else "unknown"


def configure(mode: str) -> dict[str, Any]:
    """Applies the mode, and returns the state to record."""
    name = _name()
    if mode != "default" and name != "glibc":
        raise UsageError(f"--allocator {mode} needs glibc's malloc, not {name}.", "Leave it out.")
    if mode == "keep":
        _libc.mallopt(_M_MMAP_MAX, 0)
        _libc.mallopt(_M_TRIM_THRESHOLD, -1)
    tuning = {key: value for key, value in os.environ.items() if key.startswith(_TUNING)}
    return {"name": name, "mode": mode, "tuning": tuning}


def trim() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def held_bytes() -> int:
    """Memory in use. Unlike the resident size, it leaves out what malloc keeps for later."""
    mapped = meters.status_bytes("RssFile") + meters.status_bytes("RssShmem")
    if hasattr(_libc, "mallinfo2"):
        _libc.mallinfo2.restype = _MallocInfo
        info = _libc.mallinfo2()
        if (in_use := int(info.uordblks + info.hblkhd)) > 1 << 20:  # else another malloc serves
            return in_use + mapped
    return meters.status_bytes("RssAnon") + mapped
