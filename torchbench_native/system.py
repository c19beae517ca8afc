"""All the Linux-only system calls. The module itself can be imported on any system."""

import contextlib
import ctypes
import functools
import math
import mmap
import os
import re
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from torchbench_native.errors import BuildError

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")
_CPUS = Path("/sys/devices/system/cpu")
# Captures a core's user, nice, system, irq, softirq and steal time, skipping idle and iowait.
_CORE_LINE = re.compile(rb"\ncpu(\d+) (\d+) (\d+) (\d+) \d+ \d+ (\d+) (\d+) (\d+)")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_HIGHEST_MMAP_THRESHOLD = 32 << 20
_SHUFFLED_BLOCKS = 400
_PR_SET_CHILD_SUBREAPER = 36
_IN_OPEN = 0x20
_OUTPUT_ATTRIBUTE = "user.torchbench.output"


def require_linux() -> None:
    if sys.platform != "linux":
        works = "only `parse`, `report` and `compare` on saved results work"
        raise BuildError(f"Measuring needs Linux, and on {sys.platform} {works}.")


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _number(path: Path, name: str) -> int | None:
    found = re.search(rf"^{name}:\s*(\d+)", _text(path), re.MULTILINE)
    return int(found[1]) if found else None


# The machine, and how much of it this process may use.


def cpu_name() -> str | None:
    with contextlib.suppress(OSError), open(_PROC / "cpuinfo") as stream:
        if found := re.search(r"^model name\s*:\s*(.+)", stream.read(4096), re.MULTILINE):
            return found[1]
    return None


def kernel_id() -> str:
    """An id that is the same in every container on one host, or empty if it is unknown."""
    return _text(_PROC / "sys/kernel/random/boot_id")


def load_average() -> list[float]:
    return list(os.getloadavg())


def cache_sizes() -> list[int]:
    sizes = (_text(file).strip().removesuffix("K") for file in _CPUS.glob("cpu0/cache/index*/size"))
    return [1024 * int(size) for size in sizes if size.isdigit()]


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0)


def physical_cores() -> dict[int, str]:
    """Maps each CPU that we may use to a name that it shares with its hyperthreads."""
    siblings = "cpu{}/topology/thread_siblings_list".format
    return {cpu: _text(_CPUS / siblings(cpu)).strip() or str(cpu) for cpu in sorted(usable_cpus())}


def busy_ns() -> float:
    """Time that our cores have spent on anything, including what a hypervisor stole."""
    try:
        # Read twice per block, so it must be fast.
        with open("/proc/stat", "rb", buffering=0) as stream:
            cores = _CORE_LINE.findall(stream.readall().partition(b"\nintr")[0])
    except OSError:
        return 0
    ours = usable_cpus()
    ticks = sum(sum(map(int, busy)) for index, *busy in cores if int(index) in ours)
    return ticks * 1e9 / os.sysconf("SC_CLK_TCK")


def machine_memory(name: str) -> int:
    return 1024 * (_number(_PROC / "meminfo", name) or 0)


def _groups(controller: str, proc: Path, root: Path) -> Iterator[Path]:
    """Yields this process's cgroups and their ancestors, in either cgroup version."""
    for line in _text(proc / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            mount = root / controller if controllers else root
            yield from (mount / folder for folder in (relative, *relative.parents))


def cpu_quota(proc: Path = _PROC, root: Path = _CGROUPS) -> float | None:
    """The cgroup's CPU quota in cores, or None if there is no limit."""
    quotas = []
    for group in _groups("cpu", proc, root):
        version_1 = (_text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        with contextlib.suppress(ValueError):
            quota, period = map(int, (_text(group / "cpu.max") or " ".join(version_1)).split())
            if quota > 0:
                quotas.append(quota / period)
    return min(quotas, default=None)


def available_bytes(proc: Path = _PROC, root: Path = _CGROUPS) -> float:
    kibibytes = _number(proc / "meminfo", "MemAvailable")
    available = math.inf if kibibytes is None else 1024 * kibibytes
    for group in _groups("memory", proc, root):
        # memory.high counts as a limit too: above it nothing is killed, but everything is
        # throttled.
        limits = (_text(group / f"memory.{name}") for name in ("max", "high", "limit_in_bytes"))
        # The page cache counts as used but can be reclaimed, so only anonymous memory is
        # subtracted.
        used = re.search(r"^(?:anon|total_rss) (\d+)", _text(group / "memory.stat"), re.MULTILINE)
        for limit in filter(str.isdigit, map(str.strip, limits)):
            available = min(available, int(limit) - (int(used[1]) if used else 0))
    return available


# This process.


def status_bytes(name: str) -> int:
    return 1024 * (_number(_PROC / "self/status", name) or 0)


def bytes_read() -> int | None:
    """The bytes read by read calls, from the disk or the page cache. Mapped pages do not count."""
    return _number(_PROC / "self/io", "rchar")


def resource_usage() -> Any:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF)


def page_faults() -> int:
    usage = resource_usage()
    return int(usage.ru_minflt + usage.ru_majflt)


def reset_peak_memory() -> bool:
    try:
        (_PROC / "self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def threads() -> list[int]:
    """The ids of this process's threads, or an empty list if the kernel does not report them."""
    return [int(each.name) for each in (_PROC / "self/task").glob("*")]


def cpu_ns_by_thread() -> dict[int, int]:
    """The CPU time that each of this process's threads has used."""
    used = {}
    for thread in threads():
        with contextlib.suppress(OSError):  # the thread has ended
            # The id of a thread's CPU clock, as pthread_getcpuclockid computes it.
            used[thread] = time.clock_gettime_ns(~thread << 3 | 6)
    return used


def _parents() -> dict[int, int]:
    found = {}
    for name in filter(str.isdigit, os.listdir(_PROC)):
        # The fields after the program's name, which may itself hold spaces and brackets.
        if fields := _text(_PROC / name / "stat").rpartition(")")[2].split():
            found[int(name)] = int(fields[1])
    return found


def descendants(process: int) -> set[int]:
    parents, found, generation = _parents(), set[int](), {process}
    while generation := {each for each, parent in parents.items() if parent in generation} - found:
        found |= generation
    return found


def launched_as(process: int) -> tuple[str, str]:
    """A process's command line and first environment, which a fork shares until it calls exec."""
    return _text(_PROC / f"{process}/cmdline"), _text(_PROC / f"{process}/environ")


def has_library(process: int, name: str) -> bool:
    return f"/{name}" in _text(_PROC / f"{process}/maps")


def related_processes() -> set[int]:
    """The ids of the command or program that is measuring, and of all its descendants."""
    # A worker leads a session of its own, and its parent may have started several.
    leader = os.getsid(0)
    is_worker = "worker_main.py" in _text(_PROC / f"{leader}/cmdline")
    top = _parents().get(leader, leader) if is_worker else os.getpid()
    return {top, *descendants(top)}


def pin(cpus: Collection[int], thread: int = 0) -> None:
    """Pins a thread, by default this one, and the threads and processes that it starts later."""
    with contextlib.suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cpus)


def volunteer_for_oom_killer() -> None:
    """Asks the kernel to kill this process first if memory runs out."""
    with contextlib.suppress(OSError):
        (_PROC / "self/oom_score_adj").write_text("1000")


def adopt_orphans() -> None:
    _libc().prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


# malloc. Its state changes a load's time by 2 to 4 times, because memory that it returned to the
# kernel must be faulted in again.


class _MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (
        ("before_hblkhd", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),
        ("before_uordblks", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),
        ("rest", ctypes.c_size_t * 2),
    )


def malloc_name() -> str:
    with contextlib.suppress(OSError):
        maps = (_PROC / "self/maps").read_bytes()
        if found := re.search(rb"/lib(jemalloc|tcmalloc|mimalloc)", maps):
            return found[1].decode()
    return "glibc" if hasattr(_libc(), "malloc_trim") else "unknown"


def keep_freed_memory() -> None:
    _libc().mallopt(_M_MMAP_MAX, 0)
    _libc().mallopt(_M_TRIM_THRESHOLD, -1)


def stop_trimming_the_heap() -> None:
    """Removes the page faults that differ between processes, and keeps those that do not.

    glibc maps and unmaps a block of over 32 MiB in every process, so that stays as it is.
    """
    _libc().mallopt(_M_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD)
    _libc().mallopt(_M_TRIM_THRESHOLD, -1)


def give_freed_memory_back() -> None:
    if hasattr(_libc(), "malloc_trim"):
        _libc().malloc_trim(0)


def touch_free_memory(size: int) -> None:
    """Allocates and frees pages. Linux hands out the most recently freed ones first."""
    # Under `ulimit -v` the mapping may be refused, which must not end the measurement.
    with contextlib.suppress(OSError):
        mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def shuffle_heap() -> None:
    """Leaves random holes in malloc's heap, so that later allocations lie in random places.

    glibc returns the top of its heap to the kernel, so a model's page faults depend on where its
    small, long-lived allocations happen to lie. That differs between interpreters, and lasts for
    a process's life. Forks would all repeat their parent's one layout.
    """
    libc = _libc()
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    chances = os.urandom(2 * _SHUFFLED_BLOCKS)
    # From 16 bytes to 64 KiB. Freeing a larger block could move malloc's thresholds.
    blocks = [libc.malloc(int(2 ** (4 + 12 * each / 256))) for each in chances[::2]]
    for block, chance in zip(blocks, chances[1::2], strict=True):
        if chance % 2:
            libc.free(block)


def held_bytes() -> int:
    """Memory in use. Unlike the resident size, it leaves out what malloc keeps for later."""
    mapped = status_bytes("RssFile") + status_bytes("RssShmem")
    if hasattr(libc := _libc(), "mallinfo2"):
        libc.mallinfo2.restype = _MallocInfo
        info = libc.mallinfo2()
        # Otherwise another malloc is in use.
        if (in_use := int(info.uordblks + info.hblkhd)) > 1 << 20:
            return in_use + mapped
    return status_bytes("RssAnon") + mapped


# Files.


def is_virtual(path: str) -> bool:
    """Whether a path is one of the kernel's virtual files, and not a file on a disk."""
    return path.startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith("/dev/shm/")


def path_of_descriptor(descriptor: int) -> str:
    return os.readlink(_PROC / f"self/fd/{descriptor}")


def path_of_open(stream: IO[bytes]) -> str:
    return f"/dev/fd/{stream.fileno()}"


def lock(file: int | IO[bytes], shared: bool = False, wait: bool = False) -> bool:
    """Locks a file until it is closed. Returns False if another process holds the lock."""
    import fcntl

    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(file, kind if wait else kind | fcntl.LOCK_NB)
    except OSError as error:  # some network file systems have no locks
        return not isinstance(error, BlockingIOError)
    return True


def unlock(file: IO[bytes]) -> None:
    import fcntl

    fcntl.flock(file, fcntl.LOCK_UN)


def files_in_use(process: int) -> set[str]:
    """The files that a process has open or mapped at this moment."""
    folder = _PROC / str(process)
    paths = set()
    with contextlib.suppress(OSError):
        paths |= set(map(os.fsdecode, re.findall(rb" (/.*)", (folder / "maps").read_bytes())))
    for link in (folder / "fd").glob("*"):
        with contextlib.suppress(OSError):
            paths.add(os.readlink(link))
    return paths


def has_cuda_open(process: int) -> bool:
    return "/dev/nvidia-uvm" in files_in_use(process)


def write_to_disk(stream: IO[bytes]) -> None:
    stream.flush()
    os.fdatasync(stream)


def cached_share(path: str) -> float | None:
    """The share of a file that is in the page cache, or None if the kernel does not report it.

    For a user who may not write to the file, the kernel always claims that all of it is cached.
    """
    if not (status := os.stat(path)).st_size:
        return 0
    if status.st_uid != os.geteuid() and not os.access(path, os.W_OK):
        return None
    pages = (ctypes.c_ubyte * -(-status.st_size // mmap.PAGESIZE))()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        failed = _libc().mincore(address, ctypes.c_size_t(status.st_size), pages)
    return None if failed else 1 - bytes(pages).count(0) / len(pages)


def evict(path: str) -> float | None:
    """Takes a file out of the page cache, which needs no root.

    Returns the share still cached: the advice fails silently for tmpfs and for mapped files.
    """
    with open(path, "rb") as file, contextlib.suppress(OSError):
        with contextlib.suppress(OSError):
            os.fdatasync(file)  # dirty pages cannot be evicted until they are written
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return cached_share(path)


def _mark_of(path: str) -> bytes:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def mark_as_output(path: str) -> None:
    """Marks a file as our output, in an extended attribute. A later edit voids the mark."""
    with contextlib.suppress(OSError, AttributeError):
        os.setxattr(path, _OUTPUT_ATTRIBUTE, _mark_of(path))


def is_marked_as_output(path: str) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        return os.getxattr(path, _OUTPUT_ATTRIBUTE) == _mark_of(path)
    return False


def watch_for_opening(path: str) -> IO[bytes] | None:
    """Returns a stream that becomes readable once any process opens the file, by any name.

    Returns None if the system has no inotify, or no inotify instance to spare.
    """
    if sys.platform != "linux":
        return None
    if (watch := _libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        return None
    _libc().inotify_add_watch(watch, os.fsencode(path), _IN_OPEN)
    return open(watch, "rb", buffering=0)
