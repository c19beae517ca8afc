"""Joins weights, counts and times into the rows of a result, as plain data."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from torchbench_native.host.counting import weights
from torchbench_native.host.counting.costs import OUTSIDE_TORCH, Cost, CostCounter
from torchbench_native.host.counting.outline import Outline
from torchbench_native.host.devices.limits import Limits
from torchbench_native.host.observers.layers.times import Times
from torchbench_native.results.layers.tables import Row, Stretches
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted

_WEIGHTS = ("parameters", "trainable_parameters", "parameter_bytes", "buffers", "buffer_bytes")
_ARITHMETIC = ("macs", "activations")
_MEMORY = ("allocated_bytes", "moved_bytes")
_HEAVY_SHARE = 0.01


def _number(value: float) -> float:
    return int(value) if value == int(value) else value


@dataclass
class Breakdown:
    """One model's figures by module, by type and by operator."""

    outline: Outline
    counter: CostCounter
    held: list[weights.Held] | None  # None where the weights cannot be seen
    module_times: Times | None = None
    operator_times: Times | None = None
    operator_names: Sequence[str] = ()
    alike: bool = True  # every call did the same work
    counts_hold: bool = True  # the counted arithmetic also holds for the timed calls
    limits: Limits | None = None

    def __post_init__(self) -> None:
        self._own = [self._sums(cost) for cost in self.counter.modules]
        for each in self.held or ():
            self._own[self.outline.row_of(each.path)].update(weights.sizes(each))

    def _sums(self, cost: Cost) -> Counter[str]:
        names = (*_ARITHMETIC, *_MEMORY, "uncounted")
        return Counter({name: value for name in names if (value := getattr(cost, name))})

    def _fields(self, sums: Counter[str], with_weights: bool) -> Row:
        names = [*_WEIGHTS] if with_weights and self.held is not None else []
        if self.counter.has_memory:
            names += _MEMORY
        row: Row = {name: sums[name] for name in names}
        if self.counts_hold:
            row |= {name: sums[name] for name in _ARITHMETIC}
            row |= {"flops": 2 * sums["macs"], "uncounted": bool(sums["uncounted"])}
        return row

    def _timed(
        self, rows: list[Row], own: Sequence[Counter[str]], times: Sequence[Row], whole: Row
    ) -> None:
        side = "device_" if "device_total_ns" in whole else ""
        for row, sums, time in zip(rows, own, times, strict=True):
            row |= time
            spent, total = time[f"{side}self_ns"], time[f"{side}total_ns"]
            row["share"] = total / (whole[f"{side}total_ns"] or 1)
            if row.get("flops") and total and not row["uncounted"]:
                row["gflops_per_second"] = row["flops"] / total
            heavy = spent > _HEAVY_SHARE * whole[f"{side}total_ns"]
            if self.limits and heavy and self.counts_hold and not sums["uncounted"]:
                row |= self.limits.nearness(sums["macs"], sums["moved_bytes"], spent)

    def _module_calls(self) -> list[float]:
        """Returns each module's call count. Only the counter sees calls inside TorchScript."""
        heard = [cost.calls for cost in self.counter.modules]
        if self.module_times is None or self.alike:
            return [*heard]
        timed = self.module_times.calls
        return [a or b for a, b in zip(timed, heard, strict=True)]

    @functools.cached_property
    def modules(self) -> list[Row]:
        outline, costs = self.outline, self.counter.modules
        totals = [sums.copy() for sums in self._own]
        peaks = [cost.peak_bytes for cost in costs]
        for child in range(len(totals) - 1, 0, -1):
            parent = outline.parents[child]
            totals[parent].update(totals[child])
            if not costs[parent].calls:  # a ModuleList
                peaks[parent] = max(peaks[parent], peaks[child])
        rows = []
        for index, calls in enumerate(self._module_calls()):
            row: Row = {"path": outline.paths[index], "type": outline.types[index]}
            row["calls"] = None if index in outline.traceless else _number(calls)
            row["output_shapes"] = costs[index].output_shapes
            row["peak_bytes"] = peaks[index] if self.counter.has_memory else None
            rows.append(row | self._fields(totals[index], with_weights=True))
        if self.module_times:
            times = self.module_times.fields(outline.parents, self.alike)
            self._timed(rows, self._own, times, times[0])
        return rows

    def types(self) -> list[Row]:
        """Returns a row per module type.

        Rows exclude their children's work, so that they add up.
        """
        kinds = {kind: index for index, kind in enumerate(dict.fromkeys(self.outline.types))}
        groups = [kinds[kind] for kind in self.outline.types]
        sums: list[Counter[str]] = [Counter() for _ in kinds]
        calls = [0.0] * len(kinds)
        for group, own, count in zip(groups, self._own, self._module_calls(), strict=True):
            sums[group].update(own)
            calls[group] += count
        rows = [
            {"path": kind or "(unknown)", "type": kind, "calls": _number(calls[index])}
            | self._fields(sums[index], with_weights=True)
            for kind, index in kinds.items()
        ]
        if self.module_times:
            merged = self.module_times.merged([group + 1 for group in groups], len(kinds) + 1)
            whole, *times = merged.fields([0] * (len(kinds) + 1), self.alike)
            self._timed(rows, sums, times, whole)
        return rows

    def operators(self) -> list[Row]:
        """Returns the root row, then a row for each outermost operator.

        The root's self time is the time between operators.
        """
        times, costs = self.operator_times, self.counter.operators
        names = list(self.operator_names[1:] if times else costs)
        root = {key: value for key, value in self.modules[0].items() if key != "bound"}
        rows = [root | {"share_of_limit": None}]
        own: list[Counter[str]] = [Counter()]
        for index, name in enumerate(names, start=1):
            cost = costs.get(name, Cost())
            calls = times.calls[index] if times else cost.calls
            row: Row = {"path": name, "type": "operator", "calls": _number(calls)}
            # TorchScript's optimiser may have merged or replaced the operators that were counted.
            same = calls == cost.calls
            own.append(self._sums(cost) if same else Counter(uncounted=1))
            if same:
                row |= self._fields(own[-1], with_weights=False)
                row["peak_bytes"] = cost.peak_bytes if self.counter.has_memory else None
            rows.append(row)
        if times:
            fields = times.fields([0] * len(rows), self.alike)
            self._timed(rows, own, fields, fields[0])
        return [row for row in rows if row["calls"] != 0 or not row["path"]]

    def stretches(self, count: int) -> Stretches:
        found: Stretches = {}
        if self.operator_times:
            names = ["", *self.operator_names[1:]]
            found |= zip(names, self.operator_times.by_stretch(count), strict=True)
        if self.module_times:
            found |= zip(self.outline.paths, self.module_times.by_stretch(count), strict=True)
        return found

    def uncounted(self) -> Counter[str]:
        return self.counter.uncounted + Counter(self.outline.hidden_operators)

    def counts(self, root: Row) -> Row | None:
        if not self.counts_hold:
            return None
        totals = {name: root.get(name) for name in (*_WEIGHTS, "macs", "flops", "activations")}
        reads = list(self.counter.data_dependent)
        return totals | {"uncounted": list(self.uncounted()), "data_dependent": reads}

    def notices(self, name: str) -> list[Notice]:
        found = []
        if self.counts_hold and OUTSIDE_TORCH in self.counter.uncounted:
            message = f"The arithmetic of {name} is unknown: no torch operator made its output."
            advice = (
                "Work done in NumPy, another runtime or compiled code cannot be counted. Count the "
            )
            found.append(Notice("uncounted", message, advice + "eager model that it came from."))
        elif self.counts_hold and (missed := self.uncounted()):
            listed = ", ".join(f"{op} ({counted(n, 'call')})" for op, n in missed.most_common())
            message = f"The counts of {name} leave out operators that have no formula: {listed}."
            found.append(Notice("uncounted", message, "Add one with register_formula."))
        if self.counts_hold and (reads := self.counter.data_dependent):
            paths = self.outline.paths
            where = ", ".join(f"{op} in {paths[row] or 'the root'}" for op, row in reads.items())
            message = f"{name} depends on the values of its data ({where}), so its counts may vary."
            found.append(Notice("data_dependent", message, "Give it realistic inputs."))
        return found
