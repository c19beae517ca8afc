"""A trace's tables, per step: by module, by type, by operator, by shapes and by kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from torchbench_native.results.details.trace import Cell
from torchbench_native.results.layers.rows import Layer
from torchbench_native.text import storable
from torchbench_native.traces import names
from torchbench_native.traces.attribution import ROOT, Attribution, Key, Sums
from torchbench_native.traces.steps import Steps

_MOST_CELLS, _MOST_KERNELS = 20_000, 200


def _total(many: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*(vars(each).values() for each in many), strict=True)))


class TraceTables:
    """Builds the tables. On a device, shares are of the time that its kernels and copies take."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._found, self._count = steps, Attribution(steps), len(steps)
        sums = self._found.sums
        # The rest of the host's time is outside every module and operator.
        sums[ROOT, "", ""].host_ns += max(0, steps.on_host.total - _total(sums.values()).host_ns)
        self._whole = _total(sums.values())

    def _time(self, sums: Sums) -> float:
        return sums.device_ns if self._steps.has_device else sums.host_ns

    def _grouped(self, key_of: Callable[[Key], str]) -> dict[str, Sums]:
        groups = defaultdict(list)
        for key, sums in self._found.sums.items():
            groups[key_of(key)].append(sums)
        return {name: _total(own) for name, own in groups.items()}

    def _row(self, path: str, kind: str, calls: float, own: Sums, total: Sums) -> Layer:
        count = self._count
        row = Layer(
            storable(path),
            storable(kind),
            calls / count,
            own.host_ns / count,
            total.host_ns / count,
        )
        if self._steps.has_device:
            row.device_self_ns, row.device_total_ns = own.device_ns / count, total.device_ns / count
        row.share = self._time(total) / (self._time(self._whole) or 1)
        if self._whole.backward_ns:
            row.backward_self_ns, row.backward_total_ns = (
                own.backward_ns / count,
                total.backward_ns / count,
            )
        if total.macs and self._time(total):
            row.macs, row.flops = round(total.macs / count), round(2 * total.macs / count)
            row.gflops_per_second = 2 * total.macs / self._time(total)
        if self._whole.allocated_bytes:
            row.allocated_bytes = int(total.allocated_bytes // count)
        return row

    def _root(self, own: Sums) -> Layer:
        return self._row(ROOT, "step", self._count, own, self._whole)

    def operators(self) -> list[Layer]:
        """The root, whose self time is outside operators, and then the operators, slowest first."""
        groups = self._grouped(lambda key: key[1])
        root = self._root(groups.pop(""))
        rows = (self._row(name, "operator", own.calls, own, own) for name, own in groups.items())
        return [root, *sorted(rows, key=lambda row: -(row.share or 0))]

    def modules(self) -> list[Layer]:
        """The tree of modules, which is empty if the trace has no stacks."""
        found, own = self._found, self._grouped(lambda key: key[0])
        if not found.module_calls:
            return []
        order = {path: index for index, path in enumerate(found.paths)}
        inside: defaultdict[str, list[Sums]] = defaultdict(list)
        for path, sums in own.items():
            while path:
                inside[path].append(sums)
                path = path.rpartition(".")[0]

        def place(path: str) -> list[int]:
            parts = path.split(".")
            return [order[".".join(parts[:count])] for count in range(1, len(parts) + 1)]

        totals = {path: _total(each) for path, each in inside.items()}
        rows = [
            self._row(
                path,
                found.types[path],
                found.module_calls[path],
                own.get(path, Sums()),
                totals[path],
            )
            for path in sorted(totals, key=place)
            if totals[path].host_ns or totals[path].device_ns
        ]
        return [self._root(own[ROOT]), *rows]

    def types(self) -> list[Layer]:
        found, calls = self._found, defaultdict[str, int](int)
        for path, count in found.module_calls.items():
            calls[found.types[path]] += count
        groups = self._grouped(lambda key: found.types[key[0]])
        return [
            self._row(kind, kind, calls[kind], own, own)
            for kind, own in groups.items()
            if kind in calls
        ]

    def share_in_modules(self) -> float:
        own = self._grouped(lambda key: key[0])
        inside = sum(self._time(own[path]) for path in own.keys() & self._found.module_calls)
        return inside / (self._time(self._whole) or 1)

    def cells(self) -> list[Cell]:
        count, every = self._count, self._found.sums
        heaviest = sorted(every, key=lambda key: -every[key].device_ns - every[key].host_ns)
        kept = {key: every[key] for key in heaviest[:_MOST_CELLS]}
        if rest := heaviest[_MOST_CELLS:]:
            kept[ROOT, "(small operators)", ""] = _total(every[key] for key in rest)
        return [
            Cell(
                *(storable(module), storable(operator), shapes),
                (own.calls if operator else self._found.module_calls[module]) / count,
                *(own.host_ns / count, own.device_ns / count, 2 * own.macs / count),
            )
            for (module, operator, shapes), own in kept.items()
            if own.host_ns or own.device_ns
        ]

    def kernels(self) -> list[Layer]:
        steps, trace = self._steps, self._steps.trace
        if not steps.has_device:
            return []
        work, groups = steps.on_device[steps.step_of_work >= 0], defaultdict[str, Sums](Sums)
        counts, times = (
            np.bincount(trace.name[work]),
            np.bincount(trace.name[work], trace.duration(work)),
        )
        for name in np.flatnonzero(counts).tolist():
            own = groups[names.short_kernel_name(trace.names[name])]
            own.calls, own.device_ns = (
                own.calls + int(counts[name]),
                own.device_ns + float(times[name]),
            )
        rows = (self._row(name, "kernel", own.calls, own, own) for name, own in groups.items())
        return sorted(rows, key=lambda row: -(row.share or 0))[:_MOST_KERNELS]
