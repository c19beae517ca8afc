"""Reads this process's CPU time and context switches around a block, never inside a sample."""

import contextlib
import time
from collections.abc import Iterator

from torchbench_native import system
from torchbench_native._native import core
from torchbench_native.host import tracers
from torchbench_native.protocol import Usage


@contextlib.contextmanager
def metered(count_events: bool) -> Iterator[Usage]:
    """Context manager that yields a Usage and fills it in on exit. It pauses Python's tracers."""
    usage = Usage()
    busy, all_cpu = system.busy_ns(), time.process_time_ns()
    counters = []
    if count_events:
        counters = [core.EventCounter("instructions"), core.EventCounter("cycles")]
    with tracers.paused():
        before = system.resource_usage()
        own, cpu, wall = time.thread_time_ns(), time.process_time_ns(), time.monotonic_ns()
        yield usage
        usage.wall_ns = time.monotonic_ns() - wall
        usage.cpu_ns = time.process_time_ns() - cpu
        usage.helpers_cpu_ns = max(0, usage.cpu_ns - (time.thread_time_ns() - own))
        if counters:
            usage.instructions, usage.cycles = (counter.read() for counter in counters)
    after = system.resource_usage()
    usage.voluntary_switches = after.ru_nvcsw - before.ru_nvcsw
    usage.involuntary_switches = after.ru_nivcsw - before.ru_nivcsw
    usage.others_cpu_ns = system.busy_ns() - busy - (time.process_time_ns() - all_cpu)
