"""Operations on many time spans at once: nesting, unions and overlaps."""

import numpy as np

from torchbench_native.traces.events import Events, Ints


class Cover:
    """The time that at least one of some spans covers. Kernels on several streams overlap."""

    def __init__(self, start: Ints, end: Ints) -> None:
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        is_first = np.ones(len(start), bool)
        is_first[1:] = start[1:] > reach[:-1]
        self.start, self.end = start[is_first], reach[np.roll(is_first, -1)]
        self._before = np.concatenate([[0], np.cumsum(self.end - self.start)])

    @classmethod
    def of(cls, events: Events, *groups: Ints) -> "Cover":
        every = np.concatenate(groups)
        return cls(events.start[every], events.end[every])

    @property
    def total(self) -> int:
        return int(self._before[-1])

    def _until(self, times: Ints) -> Ints:
        if not len(self.start):
            return np.zeros_like(times)
        count = np.searchsorted(self.start, times, "right")
        beyond = np.where(count > 0, self.end[count - 1] - times, 0).clip(0)
        covered: Ints = self._before[count] - beyond
        return covered

    def within(self, start: Ints, end: Ints) -> Ints:
        """How much of each of these spans is covered."""
        return self._until(end) - self._until(start)


class Nest:
    """Events that nest within each thread. Its methods take and give positions in `events`."""

    def __init__(self, trace: Events, events: Ints) -> None:
        self._trace = trace
        # Each thread gets its own stretch of one timeline.
        shift = trace.thread[events].astype(np.int64) * trace.length
        start, end = trace.start[events] + shift, trace.end[events] + shift
        order = np.lexsort((-end, start))
        self.events, self._start, self._end = events[order], start[order], end[order]
        self.parent = np.arange(len(events)) - 1
        # An earlier event that has ended is skipped, together with all that it skipped.
        open_ones = np.flatnonzero(self.parent >= 0)
        while len(
            open_ones := open_ones[self._end[self.parent[open_ones]] <= self._start[open_ones]]
        ):
            self.parent[open_ones] = self.parent[self.parent[open_ones]]
            open_ones = open_ones[self.parent[open_ones] >= 0]

    def __len__(self) -> int:
        return len(self.events)

    def at(self, thread: Ints, time: Ints) -> Ints:
        """The innermost event that was running in each thread at each time, or -1."""
        moment = thread.astype(np.int64) * self._trace.length + time
        found = np.searchsorted(self._start, moment, "right") - 1
        late = np.flatnonzero(found >= 0)
        while len(late := late[self._end[found[late]] < moment[late]]):
            found[late] = self.parent[found[late]]
            late = late[found[late] >= 0]
        return found

    def around(self, events: Ints) -> Ints:
        """The innermost event around the start of each of these events of the trace, or -1."""
        return self.at(self._trace.thread[events], self._trace.start[events])

    @property
    def outermost(self) -> Ints:
        """The events of the trace that have no parent here."""
        return self.events[self.parent < 0]

    def self_times(self, times: Ints) -> Ints:
        """Takes each event's children out of its time."""
        has_parent = self.parent >= 0
        children = np.bincount(self.parent[has_parent], times[has_parent], len(self))
        return (times - children.astype(np.int64)).clip(0)


def pick(values: Ints, positions: Ints, missing: int = -1) -> Ints:
    """Returns values[positions], with `missing` where a position is -1."""
    return np.append(values, missing)[positions]


def match(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted key, the position of the last equal one in `keys`, or -1."""
    order = np.argsort(keys, kind="stable")
    found = pick(order, np.searchsorted(keys[order], wanted, "right") - 1)
    return np.where((wanted >= 0) & (pick(keys, found) == wanted), found, -1)
