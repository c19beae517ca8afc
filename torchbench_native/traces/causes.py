"""Measures what holds a trace's steps back: its idle gaps, and the evidence for each finding."""

from collections.abc import Iterator

import numpy as np

from torchbench_native.results.details.trace import Cause, Gap
from torchbench_native.text import storable
from torchbench_native.traces import names
from torchbench_native.traces.events import COPY, KERNEL, PYTHON, RUNTIME, Ints, Mask
from torchbench_native.traces.host_activity import HostActivity
from torchbench_native.traces.spans import Cover, Nest, pick
from torchbench_native.traces.steps import LAUNCH_DELAY_NS, Steps

_GAPS_KEPT, _LOOKS_IN_A_GAP = 5, 15
# Between two launches the host needs tens of microseconds, even under the profiler.
_SHORTEST_GAP_NS, _LONG_GAP_NS = 10e3, 1e6
_RETURN_NS = 50e3  # a synchronising call returns this soon after the device has finished
_FEWEST_OPERATORS, _TINY_NS = 200, 30e3


class Causes:
    """The analysis of one trace."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._trace, self._host = steps, steps.trace, HostActivity(steps)
        if steps.has_device:
            self._find_gaps()

    def _find_gaps(self) -> None:
        """Finds each stretch of a step in which the device is idle, and the launch that ends it."""
        steps, trace = self._steps, self._trace
        outside = np.append(0, steps.end), np.append(steps.start, trace.length)
        work = trace.start[steps.on_device], trace.end[steps.on_device]
        busy = Cover(*(np.concatenate(pair) for pair in zip(work, outside, strict=True)))
        self._start, self._end = busy.end[:-1], busy.start[1:]
        order = np.argsort(work[0])
        following = np.searchsorted(work[0][order], self._end)
        launch = np.append(steps.launch[order], -1)[following]
        self._thread = pick(trace.thread, launch, self._host.main_thread)
        launched = pick(trace.end, launch, trace.length)
        # Otherwise its kernel was queued already, and waited for another stream or for the device.
        self._awaits_the_host = launched > np.maximum(self._start, self._end - LAUNCH_DELAY_NS)

    def longest_gaps(self) -> list[Gap]:
        if not self._steps.has_device:
            return []
        found, lengths = [], self._end - self._start
        for gap in np.argsort(-lengths)[:_GAPS_KEPT].tolist():
            if lengths[gap] < _SHORTEST_GAP_NS:
                break
            times = np.linspace(self._start[gap], self._end[gap], _LOOKS_IN_A_GAP + 2)[1:-1].astype(
                np.int64
            )
            threads = np.full(len(times), self._thread[gap])
            doing = (
                self._host.doing(threads, times)
                if self._awaits_the_host[gap]
                else "not the cause: the next kernel was queued"
            )
            frame = self._host.commonest_frame(threads, times, np.ones_like(times))
            step = int(np.searchsorted(self._steps.end, self._start[gap], "right"))
            found.append(Gap(int(lengths[gap]), step + 1, doing, *_place(frame)))
        return found

    def _cause(self, code: str, ns: float, frame: names.Frame | None, count: float = 0) -> Cause:
        steps = len(self._steps)
        return Cause(code, float(ns) / steps, count / steps, *_place(frame))

    def _of_events(self, code: str, events: Ints, ns: float) -> Cause:
        """A cause that lies in these events of the host."""
        trace, known = self._trace, events[events >= 0]
        frame = self._host.commonest_frame(
            trace.thread[known], trace.start[known], trace.duration(known)
        )
        return self._cause(code, ns, frame, len(events))

    def _of_gaps(self, code: str, chosen: Mask, lengths: Ints) -> Cause:
        middles = (self._start + self._end)[chosen] // 2
        frame = self._host.commonest_frame(self._thread[chosen], middles, lengths[chosen])
        return self._cause(code, lengths[chosen].sum(), frame, int(chosen.sum()))

    def _loader(self, ns: float) -> Cause:
        """The wait for data. Its place is the user's busiest function inside the loader, if any."""
        trace, loading = self._trace, self._steps.loading
        moments = [
            trace.start[loading] + trace.duration(loading) * eighth // 8 for eighth in range(1, 8)
        ]
        threads, weights = (
            np.tile(each, 7) for each in (trace.thread[loading], trace.duration(loading))
        )
        return self._cause(
            "data_wait", ns, self._host.commonest_frame(threads, np.concatenate(moments), weights)
        )

    def _synchronising(self, lengths: Ints) -> Cause:
        """The idle time after the host's waits, or the waits inside operators if longer."""
        trace, steps = self._trace, self._steps
        calls = trace.named(names.is_synchronising, RUNTIME)
        gap = np.searchsorted(self._start, trace.end[calls] + _RETURN_NS) - 1
        has_waited = (trace.start[calls] < pick(self._start, gap)) & (
            trace.end[calls] < pick(self._end, gap)
        )
        is_hidden = steps.operators.around(calls) >= 0  # as in .item(); a plain one is meant
        waiting = Cover.of(trace, calls[is_hidden]).within(steps.start, steps.end).sum()
        idle = lengths[np.unique(gap[has_waited])].sum()
        return self._of_events("device_sync", calls[has_waited | is_hidden], max(idle, waiting))

    def _launches_of(self, work: Ints) -> tuple[Ints, int]:
        """The launches of some of the device's events, and the time that those events cover."""
        steps = self._steps
        launches = steps.launch[np.searchsorted(steps.on_device, work)]
        return launches, int(Cover.of(self._trace, work).within(steps.start, steps.end).sum())

    def _on_a_device(self) -> Iterator[Cause]:
        trace, steps = self._trace, self._steps
        loading = Cover.of(trace, steps.loading).within(self._start, self._end)
        yield self._loader(loading.sum())
        lengths = self._end - self._start - loading
        yield self._synchronising(lengths)
        yield self._of_gaps(
            "launch_bound", self._awaits_the_host & (lengths <= _LONG_GAP_NS), lengths
        )
        yield self._of_gaps(
            "slow_host_code", self._awaits_the_host & (lengths > _LONG_GAP_NS), lengths
        )
        uploads = trace.named(names.is_pageable_upload, COPY)
        yield self._of_events("host_to_device_copy", *self._launches_of(uploads))
        products = trace.named(names.is_plain_float32_product, KERNEL)
        yield self._of_events("float32_products", *self._launches_of(products))

    def _in_the_users_functions(self) -> Iterator[Cause]:
        trace, steps, users = self._trace, self._steps, self._host.users_frames.events
        torch_frames = trace.named(lambda name: names.is_frame_of("torch", name), PYTHON)
        nest = Nest(trace, np.concatenate([users, torch_frames, steps.operators.events]))
        events = nest.events
        own = nest.self_times(steps.on_host.within(trace.start[events], trace.end[events]))
        is_counted = (trace.thread[events] == self._host.main_thread) & (
            Nest(trace, steps.loading).around(events) < 0
        )
        is_users, size = np.isin(events, users) & is_counted, len(trace.names)
        python = np.bincount(trace.name[events[is_users]], own[is_users], size)
        # The operators that each function calls directly.
        is_operator = np.isin(events, steps.operators.events) & pick(is_users, nest.parent, False)
        callers = trace.name[events[nest.parent[is_operator]]]
        counts, took = (
            np.bincount(callers, minlength=size),
            np.bincount(callers, own[is_operator], size),
        )
        is_tiny = (counts >= _FEWEST_OPERATORS * len(steps)) & (python + took < _TINY_NS * counts)
        for code, times in (
            ("small_operators", np.where(is_tiny, python + took, 0)),
            ("slow_host_code", np.where(is_tiny, 0, python)),
        ):
            name = int(times.argmax())
            yield self._cause(
                code, times[name], names.frame_of(trace.names[name]), int(counts[name])
            )

    def causes(self) -> list[Cause]:
        steps, parts = self._steps, self._steps.parts()
        if steps.has_device:
            found = [*self._on_a_device()]
            launches = self._launches_of(steps.collectives)[0]
        else:
            found = [self._loader(parts["data"].sum()), *self._in_the_users_functions()]
            launches = steps.collectives
        found.append(
            self._of_events("exposed_communication", launches, parts["communication"].sum())
        )
        return [each for each in found if each.ns > 0]


def _place(frame: names.Frame | None) -> tuple[str | None, int | None, str]:
    return (
        (storable(frame.file), frame.line, storable(frame.function)) if frame else (None, None, "")
    )
