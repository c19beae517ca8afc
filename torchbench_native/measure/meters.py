"""What the kernel knows about this process. Read around a block, never inside a sample."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import time
from collections.abc import Iterator
from pathlib import Path

from torchbench_native._native import core
from torchbench_native.measure.sampler import Usage

# User, nice and system time, not idle and waiting, then interrupts of both kinds and stolen time.
_CORE_LINE = re.compile(rb"\ncpu(\d+) (\d+) (\d+) (\d+) \d+ \d+ (\d+) (\d+) (\d+)")


def _field(file: str, name: str) -> int | None:
    try:
        found = re.search(rf"^{name}:\s*(\d+)", Path("/proc/self", file).read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None


def status_bytes(name: str) -> int:
    return 1024 * (_field("status", name) or 0)


def bytes_read() -> int | None:
    """Through read calls, whether from the disk or the page cache. Mapped pages do not count."""
    return _field("io", "rchar")


def page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def reset_peak_memory() -> bool:
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def _busy_ns() -> float:
    """Time that our cores have spent on anything, including what a hypervisor stole."""
    try:
        with open("/proc/stat", "rb", buffering=0) as stream:  # twice a block, so it must be quick
            cores = _CORE_LINE.findall(stream.readall().partition(b"\nintr")[0])
    except OSError:
        return 0
    ours = os.sched_getaffinity(0)
    ticks = sum(sum(map(int, busy)) for index, *busy in cores if int(index) in ours)
    return ticks * 1e9 / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def metered(count_events: bool) -> Iterator[Usage]:
    """The Usage is filled in on the way out."""
    usage = Usage()
    busy, all_cpu = _busy_ns(), time.process_time_ns()
    counters = (
        [core.EventCounter("instructions"), core.EventCounter("cycles")] if count_events else []
    )
    before = resource.getrusage(resource.RUSAGE_SELF)
    cpu, wall = time.process_time_ns(), time.monotonic_ns()
    yield usage
    usage.wall_ns = time.monotonic_ns() - wall
    usage.cpu_ns = time.process_time_ns() - cpu
    if counters:
        usage.instructions, usage.cycles = (counter.read() for counter in counters)
    after = resource.getrusage(resource.RUSAGE_SELF)
    usage.voluntary_switches = after.ru_nvcsw - before.ru_nvcsw
    usage.involuntary_switches = after.ru_nivcsw - before.ru_nivcsw
    usage.others_cpu_ns = _busy_ns() - busy - (time.process_time_ns() - all_cpu)
