"""Finds a trace's steps, and splits each into parts that add up."""

import functools

import numpy as np

from torchbench_native.traces import names
from torchbench_native.traces.events import (
    ANNOTATION,
    COPY,
    KERNEL,
    MEMSET,
    OPERATOR,
    PYTHON,
    RUNTIME,
    Events,
    Ints,
)
from torchbench_native.traces.spans import Cover, Nest, match, pick

LAUNCH_DELAY_NS = 1e6  # an idle device starts a kernel sooner than this after its launch


class Steps:
    """A trace's steps, and the groups of events that every analysis uses."""

    def __init__(self, trace: Events) -> None:
        self.trace = trace
        self.on_device = trace.of_kind(KERNEL, COPY, MEMSET)
        self.operators = Nest(
            trace, Nest(trace, trace.named(names.is_operator, OPERATOR)).outermost
        )
        self.modules = Nest(trace, trace.named(lambda e: e.startswith(names.MODULE_PREFIX), PYTHON))
        self.loading = trace.named(names.is_loading_data, ANNOTATION, OPERATOR)
        self.launch = self._launches()  # for each of `on_device`, an event of the host or -1
        self.found_by, self.host_start, self.host_end = self._on_the_host()
        self.on_host = Cover(self.host_start, self.host_end)
        self.start, self.end = self._windows()

    def __len__(self) -> int:
        return len(self.start)

    @property
    def has_device(self) -> bool:
        return len(self.on_device) > 0

    def _launches(self) -> Ints:
        trace = self.trace
        calls, operators = trace.of_kind(RUNTIME), trace.of_kind(OPERATOR)
        by_call = pick(calls, match(trace.link[calls], trace.link[self.on_device]))
        wanted = np.where(by_call < 0, trace.external_id[self.on_device], -1)
        by_operator = pick(
            operators, match(trace.external_id[operators], np.where(wanted, wanted, -1))
        )
        return np.where(by_call < 0, by_operator, by_call)

    def _marked_steps(self) -> Ints:
        trace = self.trace
        marked = trace.named(names.is_step, ANNOTATION, OPERATOR)
        marked = marked[np.argsort(trace.start[marked])]
        # The profiler opens one more step just before it stops.
        work = np.sort(
            trace.start[np.concatenate([self.operators.events, self.launch[self.launch >= 0]])]
        )
        counts = np.searchsorted(work, trace.end[marked], "right") - np.searchsorted(
            work, trace.start[marked]
        )
        return marked[counts > 0] if counts.any() else marked

    def _repeated_calls(self) -> Ints:
        """The calls of the outermost module that takes the most time."""
        calls = self.modules.outermost
        if not len(calls):
            return calls
        own = self.trace.name[calls]
        longest: Ints = calls[own == np.bincount(own, self.trace.duration(calls)).argmax()]
        return longest

    def _on_the_host(self) -> tuple[str, Ints, Ints]:
        trace = self.trace
        if len(marked := self._marked_steps()):
            return "ProfilerStep", trace.start[marked], trace.end[marked]
        work = trace.of_kind(OPERATOR, RUNTIME) if len(self.operators) else self.on_device
        work = work if len(work) else np.arange(len(trace.kind))
        first, last = trace.start[work].min(), trace.end[work].max()
        updates = trace.named(names.is_optimizer_step, ANNOTATION, OPERATOR)
        if len(updates) > 1:
            updates = Nest(trace, updates).outermost
            ends = np.sort(trace.end[updates[trace.name[updates] == trace.name[updates[-1]]]])
            return "the optimiser's steps", np.append(first, ends[:-1]), ends
        if len(calls := self._repeated_calls()) > 1:
            starts, name = np.sort(trace.start[calls]), trace.name_of(calls[0])
            found_by = f"the calls of {name.removeprefix(names.MODULE_PREFIX)}"
            return found_by, starts, np.append(starts[1:], max(last, trace.end[calls].max()))
        around = np.concatenate([work, self.modules.events, self.loading])
        return "", np.array([trace.start[around].min()]), np.array([trace.end[around].max()])

    def step_at(self, times: Ints) -> Ints:
        """The step that the host was in at each time, or -1."""
        step = np.searchsorted(self.host_start, times, "right") - 1
        return np.where(times <= pick(self.host_end, step), step, -1)

    @functools.cached_property
    def step_of_work(self) -> Ints:
        """The step that launched each of the device's events, or -1."""
        trace, launch = self.trace, self.launch
        if not self.found_by:
            return np.zeros(len(launch), np.int64)
        times = np.where(launch >= 0, trace.start[launch], trace.start[self.on_device])
        # A launch from before the recording began is missing, but its kernel is there.
        if (launch >= 0).any():
            first = trace.start[self.on_device[launch >= 0]].min()
            times = np.where((launch < 0) & (times < first), -1, times)
        return self.step_at(times)

    def _windows(self) -> tuple[Ints, Ints]:
        """Each step lasts until both the host and the device have done its work."""
        if not self.has_device:
            return self.host_start, self.host_end
        step, ends = self.step_of_work, self.trace.end[self.on_device]
        end = self.host_end.copy()
        np.maximum.at(end, step[step >= 0], ends[step >= 0])
        end = np.maximum.accumulate(end)
        launched = pick(self.trace.start, self.launch)
        is_left_over = (step < 0) & (launched < self.host_start[0])
        is_left_over &= self.trace.start[self.on_device] < end[0]
        before = np.append(ends[is_left_over].max(initial=0), end[:-1])
        start = np.maximum(self.host_start, before)
        if not self.found_by:
            first = self.trace.start[self.on_device].argmin()
            began = self.trace.start[self.on_device[first]]
            # A kernel that starts long after its launch was queued behind unrecorded work.
            was_queued = began - pick(self.trace.end, self.launch, began)[first] > LAUNCH_DELAY_NS
            start = np.array([began]) if was_queued else np.minimum(self.host_start, began)
        return np.minimum(start, end), end

    @functools.cached_property
    def collectives(self) -> Ints:
        if self.has_device:
            return self.trace.named(names.is_collective, KERNEL)
        return self.trace.named(names.is_host_collective, ANNOTATION, OPERATOR)

    @functools.cached_property
    def covers(self) -> dict[str, Cover]:
        """The time that each part covers, together with the parts before it."""
        trace = self.trace
        if self.has_device:
            compute = np.setdiff1d(trace.of_kind(KERNEL, MEMSET), self.collectives)
            groups = {
                "compute": compute,
                "communication": self.collectives,
                "copies": trace.of_kind(COPY),
            }
        else:
            groups = {
                "data": self.loading,
                "compute": self.operators.events,
                "communication": self.collectives,
            }
        every = [*groups.values()]
        return {name: Cover.of(trace, *every[: index + 1]) for index, name in enumerate(groups)}

    def parts(self) -> dict[str, Ints]:
        found, before = {}, np.zeros(len(self), np.int64)
        for name, cover in self.covers.items():
            covered = cover.within(self.start, self.end)
            found[name], before = covered - before, covered
        return found | {"idle" if self.has_device else "python": self.end - self.start - before}
