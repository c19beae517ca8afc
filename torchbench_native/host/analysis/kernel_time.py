"""A device's own time for a call, without its waits for the host; and its rate when kept fed."""

import math
import time
from collections.abc import Callable, Iterable
from statistics import median
from typing import Any

import torch

from torchbench_native.models import torch_private

Action = Callable[[], object]

_FEWEST, _MOST, _BUDGET_NS = 5, 100, 1e9
_CYCLES_A_NANOSECOND = 4  # so the hold lasts about twice the launches, at any GPU's clock
_SHORTEST_HOLD_NS = 100e3
_MOST_SLIPS = 3
_PROFILED_CALLS = 3
_PIPELINE_NS, _PIPELINES = 0.2e9, 3


def _took_ns(*actions: Action) -> int:
    began = time.monotonic_ns()
    for action in actions:
        action()
    return time.monotonic_ns() - began


def with_the_stream_held(backend: Any, call: Action, before: Action) -> float | None:
    """A kernel spins until the whole call is queued behind it, so none waits for its launch.

    None if the device gets past that first: the call waits for it, or overfills its queue.
    """
    if (hold := torch_private.spinner(backend)) is None:
        return None
    before()
    cycles = int(_CYCLES_A_NANOSECOND * (_took_ns(call) + _SHORTEST_HOLD_NS))
    start, stop = backend.Event(enable_timing=True), backend.Event(enable_timing=True)
    found, slips, deadline = list[float](), 0, time.monotonic_ns() + _BUDGET_NS
    while len(found) < _FEWEST or (len(found) < _MOST and time.monotonic_ns() < deadline):
        backend.synchronize()
        before()
        hold(cycles << slips)
        start.record()
        call()
        stop.record()
        was_held = not start.query()
        backend.synchronize()
        if was_held:
            found.append(1e6 * start.elapsed_time(stop))
        elif (slips := slips + 1) == _MOST_SLIPS:
            break
    return median(found) if len(found) >= _FEWEST else None


def busy_time(spans: Iterable[tuple[float, float]]) -> float:
    """Kernels on several streams may overlap."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def by_the_profiler(backend: Any, call: Action, before: Action) -> float | None:
    """It suits any call, but leaves this process's launches slower from then on."""
    found = []
    for _ in range(_PROFILED_CALLS):
        before()
        backend.synchronize()
        with torch.profiler.profile() as profiler:
            call()
            backend.synchronize()
        on_device = (each for each in profiler.events() if each.device_type.name != "CPU")
        spans = (each.time_range for each in on_device if not each.is_user_annotation)
        found.append(1e3 * busy_time((each.start, each.end) for each in spans))
    return median(found) or None


def pipelined_rate(run: Callable[[int], object], wait: Action) -> float:
    """Calls a second, of a loop that waits only at its end."""
    wait()
    count = max(3, int(_PIPELINE_NS / _took_ns(lambda: run(1), wait)))
    return 1e9 * count / median(_took_ns(lambda: run(count), wait) for _ in range(_PIPELINES))
