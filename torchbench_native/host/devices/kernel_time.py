"""Measures a call's kernel time, which excludes waits for the host, and pipelined throughput."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from torchbench_native.models.torch_private import device_internals
from torchbench_native.results.metrics import Metrics

Action = Callable[[], object]

_FEWEST, _MOST, _BUDGET_NS = 3, 100, 1e9
_CYCLES_A_NANOSECOND = 4  # makes the hold about twice the launch time, whatever the GPU's clock
_SHORTEST_HOLD_NS = 100e3
_MOST_SLIPS = 3
_HARMLESS_SHARE = 0.02  # the share of a call that may still be running on other streams
_PIPELINE_NS = 0.3e9
_LONGEST_CALL_NS = 1e9  # longer calls are skipped: these measurements take about twenty calls


def _took_ns(*actions: Action) -> int:
    began = time.monotonic_ns()
    for action in actions:
        action()
    return time.monotonic_ns() - began


def busy_time(spans: Iterable[tuple[float, float]]) -> float:
    """The time covered by at least one span. Kernels on different streams may overlap."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


@dataclass
class KernelTimer:
    """Measures a call's kernel time, with extra calls after the samples."""

    backend: Any  # torch.cuda, or another device module
    drain: Action  # waits for every device of the model
    run: Callable[[int], object]  # makes the given number of calls
    before: Action | None  # run before each call

    def _call(self) -> None:
        self.run(1)

    def _prepare(self) -> None:
        if self.before:
            self.before()
        self.drain()

    def with_the_stream_held(self, host_ns: float, budget_ns: float = _BUDGET_NS) -> float | None:
        """Times a call while it is queued behind a spinning kernel, which hides launch delays.

        Returns None if the call waits for the device, overfills the launch queue, or leaves work on
        other streams.
        """
        if (hold := device_internals.spinner(self.backend)) is None:
            return None
        cycles = int(_CYCLES_A_NANOSECOND * (host_ns + _SHORTEST_HOLD_NS))
        start, stop = (self.backend.Event(enable_timing=True) for _ in range(2))
        found, slips, deadline = list[float](), 0, time.monotonic_ns() + budget_ns
        while len(found) < _FEWEST or (len(found) < _MOST and time.monotonic_ns() < deadline):
            self._prepare()
            hold(cycles << slips)
            start.record()
            self._call()
            stop.record()
            was_held = not start.query()
            stop.synchronize()
            elsewhere_ns, took = _took_ns(self.drain), 1e6 * start.elapsed_time(stop)
            if was_held and elsewhere_ns < _SHORTEST_HOLD_NS + _HARMLESS_SHARE * took:
                found.append(took)
            elif (slips := slips + 1) == _MOST_SLIPS or time.monotonic_ns() > deadline + _BUDGET_NS:
                break
        return median(found) if len(found) >= _FEWEST else None

    def briefly(self, seconds: float) -> float | None:
        """One turn of a comparison."""
        self._prepare()
        return self.with_the_stream_held(_took_ns(self._call), 1e9 * seconds)

    def by_the_profiler(self) -> float | None:
        """Times a call's kernels with torch.profiler.

        This works for any call, but slows this process's kernel launches from then on.
        """
        found, deadline = list[float](), time.monotonic_ns() + _BUDGET_NS
        while len(found) < _FEWEST and time.monotonic_ns() < deadline:
            self._prepare()
            with torch.profiler.profile() as profiler:
                self._call()
                self.drain()
            on_device = (each for each in profiler.events() if each.device_type.name != "CPU")
            spans = (each.time_range for each in on_device if not each.is_user_annotation)
            found.append(1e3 * busy_time((each.start, each.end) for each in spans))
        return median(found) or None

    def pipelined_rate(self, latency_ns: float) -> float:
        """The calls per second of a loop that synchronises only at its end."""
        count = max(_FEWEST, int(_PIPELINE_NS / latency_ns))
        return 1e9 * count / _took_ns(lambda: self.run(count), self.drain)

    def metrics(self, may_profile: bool) -> Metrics:
        self._prepare()
        host_ns, found = _took_ns(self._call), Metrics()
        if (latency_ns := host_ns + _took_ns(self.drain)) > _LONGEST_CALL_NS:
            return found
        if self.before is None:
            found["pipelined_calls_per_second"] = self.pipelined_rate(latency_ns)
        if took := self.with_the_stream_held(host_ns):
            found |= {"kernel_ns": took, "kernel_method": "held stream"}
        elif may_profile:
            with contextlib.suppress(RuntimeError):  # CUPTI may be denied, or in use
                if took := self.by_the_profiler():
                    found |= {"kernel_ns": took, "kernel_method": "profiler"}
        return found
