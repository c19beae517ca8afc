"""Takes a file out of the page cache, which needs no root, and checks that it is gone."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import time

_READ_BUFFER_BYTES = 1 << 20


def cached_share(path: str) -> float | None:
    """None where the kernel will not say. To one who may not write a file, it claims all of it."""
    status = os.stat(path)
    if status.st_uid != os.geteuid() and not os.access(path, os.W_OK):
        return None
    pages = (ctypes.c_ubyte * -(-status.st_size // mmap.PAGESIZE))()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        failed = ctypes.CDLL(None).mincore(address, ctypes.c_size_t(status.st_size), pages)
    return None if failed else 1 - bytes(pages).count(0) / len(pages)


def evict(path: str) -> float | None:
    """Returns the share still cached: the advice fails silently for tmpfs and for mapped files."""
    with open(path, "rb") as file, contextlib.suppress(OSError, AttributeError):
        with contextlib.suppress(OSError):
            os.fdatasync(file)  # and for pages not yet written
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return cached_share(path)


def time_reading(path: str) -> int:
    """The limit for any loader: the nanoseconds that merely reading the bytes takes."""
    buffer = bytearray(_READ_BUFFER_BYTES)
    start = time.monotonic_ns()
    with open(path, "rb", buffering=0) as stream:
        while stream.readinto(buffer):
            pass
    return time.monotonic_ns() - start
