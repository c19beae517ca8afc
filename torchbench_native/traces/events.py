"""A trace as columns of numbers, with one row for each event."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbench_native.errors import UsageError
from torchbench_native.text import storable
from torchbench_native.traces.decoding import Event, TraceFile

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
OPERATOR, ANNOTATION, PYTHON, RUNTIME, MEMORY, KERNEL, COPY, MEMSET = range(8)
# The categories of every release so far. "CPU functions" is a process of the old autograd profiler.
_KINDS = {
    **dict.fromkeys(("cpu_op", "Operator", "operator", "CPU functions"), OPERATOR),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime", "runtime"), RUNTIME),
    **dict.fromkeys(("xpu_runtime", "mtia_runtime", "privateuse1_runtime"), RUNTIME),
    **dict.fromkeys(("kernel", "Kernel", "mtia_ccp_events"), KERNEL),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), COPY),
    **dict.fromkeys(("gpu_memset", "Memset"), MEMSET),
    "user_annotation": ANNOTATION,
    "python_function": PYTHON,
}
_COLUMNS = ("kind", "name", "thread", "start", "end", "link", "external_id", "inputs")


def _numbering() -> defaultdict[Any, int]:
    return defaultdict(itertools.count().__next__)


def _column(values: Iterable[Any], count: int, dtype: type = np.int32) -> Any:
    return np.fromiter(values, dtype, count)


def _kind_of(event: Event) -> int | None:
    if event.ph != "X":
        return MEMORY if event.name == "[memory]" else None
    kind = _KINDS.get(event.cat or str(event.pid))
    # Calls of built-in methods are most of a trace with stacks, and each has its own name.
    return None if kind == PYTHON and " at 0x" in event.name else kind


def _inputs_of(event: Event) -> tuple[bytes, bytes, bytes]:
    # Only a convolution's arithmetic depends on the values of its other arguments.
    args, needs_values = event.args, event.name.startswith("aten::convolution")
    return bytes(args.shapes), bytes(args.dtypes), bytes(args.values) if needs_values else b""


class Events:
    """The events of one process. Several files are its profiling cycles, laid end to end."""

    kind: Ints
    name: Ints  # an index into `names`
    thread: Ints  # or the device's stream
    start: Ints  # in nanoseconds, from the first event
    end: Ints
    # A launch's and its kernel's correlation, an operator's sequence number, or bytes allocated.
    link: Ints
    external_id: Ints  # which a kernel shares with its operator; or the device type of memory
    inputs: Ints  # an index into `input_texts`; a collective's holds the ranks of its group

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        self._names, self._threads, self._inputs = _numbering(), _numbering(), _numbering()
        self._inputs[b"", b"", b""]
        self.files = [TraceFile(path) for path in paths]
        parts: dict[str, list[Any]] = {column: [] for column in _COLUMNS}
        reached = 0
        for path, file in zip(paths, self.files, strict=True):
            first, self._origin = len(parts["start"]), None
            for batch in file.batches():
                for column, values in self._columns(batch).items():
                    parts[column].append(values)
            if len(parts["start"]) == first:
                raise _no_events(storable(path), file)
            shift = reached - min(each.min() for each in parts["start"][first:])
            for each in (*parts["start"][first:], *parts["end"][first:]):
                each += shift
            reached = max(each.max() for each in parts["end"][first:]) + 1
        for column in _COLUMNS:
            setattr(self, column, np.concatenate(parts.pop(column)))
        self.length = int(reached)
        self.names: list[str] = [*self._names]
        self.threads: list[tuple[Hashable, Hashable]] = [*self._threads]
        self.input_texts: list[tuple[bytes, bytes, bytes]] = [*self._inputs]
        self.metadata = self.files[0].metadata

    def _columns(self, batch: list[Event]) -> dict[str, Any]:
        kinds = [*map(_kind_of, batch)]
        events = [event for event, kind in zip(batch, kinds, strict=True) if kind is not None]
        if not (count := len(events)):
            return {}

        def read(attribute: str, dtype: type = np.int64) -> Any:
            return _column(map(attrgetter(attribute), events), count, dtype)

        kind = _column((each for each in kinds if each is not None), count, np.int8)
        times = read("ts", np.float64)
        # Times since 1970 would lose their nanoseconds in a float.
        origin = self._origin = times[0] if self._origin is None else self._origin
        start = np.rint(1e3 * (times - origin)).astype(np.int64)
        link = np.where(kind == OPERATOR, read("args.sequence"), read("args.correlation"))
        external_id, inputs = read("args.external_id"), np.zeros(count, np.int32)
        for index in np.flatnonzero(kind == MEMORY).tolist():
            link[index], external_id[index] = (
                events[index].args.allocated,
                events[index].args.device_type,
            )
        operators = np.flatnonzero(kind == OPERATOR)
        inputs[operators] = [
            self._inputs[_inputs_of(events[index])] for index in operators.tolist()
        ]
        for index in np.flatnonzero(kind == KERNEL).tolist():
            if group := events[index].args.group:
                inputs[index] = self._inputs[b"", b"", bytes(group)]
        return {
            "kind": kind,
            "name": _column(map(self._names.__getitem__, map(attrgetter("name"), events)), count),
            "thread": _column(
                map(self._threads.__getitem__, map(attrgetter("pid", "tid"), events)), count
            ),
            "start": start,
            "end": start + np.rint(1e3 * read("dur", np.float64).clip(0)).astype(np.int64),
            "link": link,
            "external_id": external_id,
            "inputs": inputs,
        }

    def named(self, test: Callable[[str], object], *kinds: int) -> Ints:
        """The indices of the events of these kinds whose names pass a test."""
        of_kind = np.flatnonzero(np.isin(self.kind, kinds))
        names, passes = self.name[of_kind], np.zeros(len(self.names), bool)
        present = np.flatnonzero(np.bincount(names, minlength=1))
        passes[present] = [bool(test(self.names[each])) for each in present.tolist()]
        return of_kind[passes[names]]

    def of_kind(self, *kinds: int) -> Ints:
        return np.flatnonzero(np.isin(self.kind, kinds))

    def name_of(self, event: int) -> str:
        return self.names[int(self.name[event])]

    def duration(self, events: Ints) -> Ints:
        return self.end[events] - self.start[events]


def _no_events(name: str, file: TraceFile) -> UsageError:
    if file.is_cut_off:
        return UsageError(
            f"{name} is cut off before any event of torch's.", "Copy or record it again."
        )
    if "schemaVersion" in file.metadata:
        cause = f"{name} is a torch.profiler trace, but it recorded nothing."
        return UsageError(cause, "Run enough steps to reach the active part of its schedule.")
    cause = f"{name} is a Chrome trace, but not one that torch.profiler wrote."
    return UsageError(cause, "Open it at ui.perfetto.dev, or record one with `trace`.")
