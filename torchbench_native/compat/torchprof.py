"""A replacement for torchprof's Profile, built on our layer recorder.

It differs from the original in these ways:

- torchprof's "CPU total" counts nested operators more than once. Here it is the module's
  elapsed time, so there is one time column, and events are the outermost operators.
- An item of `events[path]` is a list of (name, self_cpu_time_total), not torch's EventList. The
  item's own `self_cpu_time_total` is the time of the whole call, in microseconds.
- Modules with children show their times too, so a residual add is not lost.
- The memory columns show the first call's allocations and peak. `use_cuda` adds the device time.
- A path that is not in the model is an error.
- `prof.result` is a Result, which can be turned into any report.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch

from torchbench_native.errors import UsageError
from torchbench_native.profiler import Profiler
from torchbench_native.report.document import Document, Table
from torchbench_native.report.renderers import terminal
from torchbench_native.results.layers.rows import Layer
from torchbench_native.text import duration, size

Path = tuple[str, ...]


class Trace(NamedTuple):
    """A module, and where it is in the model."""

    path: Path
    leaf: bool
    module: torch.nn.Module


class Event(NamedTuple):
    """An outermost operator. Its time is in microseconds."""

    name: str
    self_cpu_time_total: float


class Call(list[Event]):
    """One call of a module, and the operators that ran in it."""

    self_cpu_time_total: float  # the time of the whole call, in microseconds


def _traces(module: torch.nn.Module, path: Path) -> Iterator[Trace]:
    children = list(module.named_children())
    yield Trace(path, not children, module)
    for name, child in children:
        yield from _traces(child, (*path, name))


class Profile(Profiler):
    """Context manager that profiles the model calls inside it. Print it to see the table."""

    _keeps_spans = True

    def __init__(
        self,
        model: torch.nn.Module,
        enabled: bool = True,
        use_cuda: bool = False,
        profile_memory: bool = False,
        paths: Collection[Path] | None = None,
    ) -> None:
        super().__init__(model, operators=True)
        self.enabled, self.use_cuda, self.profile_memory = enabled, use_cuda, profile_memory
        self.traces = tuple(_traces(model, (type(model).__name__,)))
        self.paths = None if paths is None else [tuple(path) for path in paths]
        if unknown := set(self.paths or ()) - {trace.path for trace in self.traces}:
            advice = f"Write a path as a tuple like {self.traces[-1].path}."
            raise UsageError(f"The model has no module at {unknown.pop()}.", advice)

    def __enter__(self) -> Profile:
        if self.enabled:
            super().__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        if self.enabled:
            super().__exit__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model(*args, **kwargs)

    def _calls(self) -> dict[Path, list[Call]]:
        """Returns the calls of every module that ran, by module path."""
        spans, names = self._recorder.spans, self._recorder.operator_names
        paths, root = self._observation.outline.paths, self.traces[0].path
        found = defaultdict(list)
        for index, (row, operator, nanoseconds, first) in enumerate(spans):
            if not operator:
                call = Call(Event(names[op], ns / 1e3) for _, op, ns, _ in spans[first:index] if op)
                call.self_cpu_time_total = nanoseconds / 1e3
                found[(*root, *filter(None, paths[row].split(".")))].append(call)
        return found

    def _chosen(self, trace: Trace) -> bool:
        return trace.leaf if self.paths is None else trace.path in self.paths

    def raw(self) -> tuple[tuple[Trace, ...], dict[Path, list[Call]]] | None:
        if not self._finished:
            return None
        calls = self._calls()
        chosen = {trace.path: calls[trace.path] for trace in self.traces if self._chosen(trace)}
        return self.traces, defaultdict(list, chosen)

    def _extras(self, layer: Layer | None) -> list[str]:
        device = duration(layer.device_total_ns) if layer and layer.device_total_ns else ""
        memory = [size(getattr(layer, name, 0) or 0) for name in ("allocated_bytes", "peak_bytes")]
        cells = [device] if self.use_cuda else []
        return cells + memory if layer and self.profile_memory else cells

    def display(self, show_events: bool = False) -> str:
        if not self._finished:
            return "<unfinished torchprof.profile>"
        calls = self._calls()
        finished = len(self._recorder.times(operators=False, device=False))
        layers = {row.path: row for row in self.result.layers()} if finished else {}
        header, rows = ["Module", "CPU total", "Number of Calls"], []
        if self.use_cuda:
            header.append("CUDA per call")
        if self.profile_memory:
            header += ["Allocated", "Peak"]
        for trace in self.traces:
            indent, own = "  " * (len(trace.path) - 1), calls.get(trace.path)
            rows.append([indent + trace.path[-1]])
            if not own or (self.paths is not None and not self._chosen(trace)):
                continue
            total = 1e3 * sum(call.self_cpu_time_total for call in own)
            layer = layers.get(".".join(trace.path[1:]))
            rows[-1] += [duration(total), str(len(own)), *self._extras(layer)]
            if show_events and self._chosen(trace):
                rows += _event_rows(own, f"{indent}  ")
        return terminal.render(Document([Table(header, rows, range(1, len(header)), detail=False)]))

    def __str__(self) -> str:
        return self.display()


def _event_rows(calls: list[Call], indent: str) -> list[list[str]]:
    times: defaultdict[str, float] = defaultdict(float)
    events = [event for call in calls for event in call]
    for event in events:
        times[event.name] += 1e3 * event.self_cpu_time_total
    counts = Counter(event.name for event in events)
    return [[indent + name, duration(ns), str(counts[name])] for name, ns in times.items()]
