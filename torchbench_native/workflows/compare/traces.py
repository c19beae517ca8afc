"""What changed between two torch.profiler traces, by module, operator and shapes.

Kernels are matched through their operators, since other GPUs have other kernels' names.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from torchbench_native.results.comparison import Comparison
from torchbench_native.results.details.trace import Cell
from torchbench_native.results.layers.rows import LayerChange
from torchbench_native.results.metrics import COUNT
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, span, time_writer
from torchbench_native.workflows.compare import step_changes

_FEWEST_FOR_A_VERDICT = 10  # steps of each side
_BEYOND_THE_DRIFT = 1.25
_HOST_CHANGES_KEPT = 6
_IDLE, _OVERLAP = "(device idle)", "(overlap of streams)"
_SETTLES_IT = 'To settle it, run: torchbench-native compare "python BEFORE.py" "python AFTER.py"'


@dataclass
class _Sum:
    """One side's time and calls under one key."""

    ns: float = 0
    calls: float = 0


def _stable_paths(benchmark: Benchmark) -> dict[str, str]:
    """Renumbers modules within their parent. One new Linear renumbers all later ones in a trace."""
    paths, counts = {"": ""}, Counter[tuple[str, str]]()
    for row in benchmark.layers[1:]:
        parent, _, name = row.path.rpartition(".")
        kind = re.sub(r"_\d+$", "", name)
        paths[row.path] = f"{paths.get(parent, parent)}.{kind}_{counts[parent, kind]}"
        counts[parent, kind] += 1
    return paths


def _note(old: _Sum | None, new: _Sum | None) -> str:
    if old is None or new is None:
        return "new" if old is None else "gone"
    if abs(new.calls - old.calls) > 0.01 * old.calls:
        return f"{COUNT.write(old.calls)} -> {COUNT.write(new.calls)} calls"
    return "slower" if new.ns > old.ns else "faster"


def _weighted_median(weighted: list[tuple[float, float]]) -> float:
    ordered = sorted(weighted)
    reached = [*accumulate(weight for _, weight in ordered)]
    return ordered[bisect_left(reached, reached[-1] / 2)][0] if ordered else 1


class _Matching:
    """Pairs the cells of two traces."""

    def __init__(
        self, sides: Sequence[Benchmark], time_of: Callable[[Benchmark, Cell], float]
    ) -> None:
        cells = [each.trace.cells if each.trace else [] for each in sides]
        by_module = all(each.metrics.get("rows") == "modules" for each in sides)
        by_shapes = all(any(cell.shapes for cell in own) for own in cells)
        self._labels: dict[tuple[str, str], str] = {}
        self._sums = defaultdict[tuple[str, str], tuple[dict[str, _Sum], dict[str, _Sum]]](
            lambda: ({}, {})
        )
        for side, (benchmark, own) in enumerate(zip(sides, cells, strict=True)):
            paths = _stable_paths(benchmark) if by_module else {}
            for cell in (each for each in own if time_of(benchmark, each)):
                module = (
                    cell.module
                    if by_module or (cell.module.startswith("(") and not cell.operator)
                    else ""
                )
                key = paths.get(module, module), cell.operator
                self._labels[key] = ": ".join(filter(None, [module, cell.operator])) or "(Python)"
                total = self._sums[key][side].setdefault(cell.shapes if by_shapes else "", _Sum())
                total.ns, total.calls = (
                    total.ns + time_of(benchmark, cell),
                    total.calls + cell.calls,
                )

    def _pairs(self) -> Iterator[tuple[str, str, _Sum | None, _Sum | None]]:
        for key, (before, after) in self._sums.items():
            label = self._labels[key]
            yield from ((label, e, before[e], after[e]) for e in before if e in after)
            # Shapes that only one side has are most likely the same calls on other sizes.
            rest = [
                {s: v for s, v in a.items() if s not in b}
                for a, b in ((before, after), (after, before))
            ]
            if any(rest):
                old, new = (
                    _Sum(sum(e.ns for e in own.values()), sum(e.calls for e in own.values()))
                    if own
                    else None
                    for own in rest
                )
                shapes = " -> ".join(max(own, key=lambda e: own[e].ns) for own in rest if own)
                yield label, shapes, old, new

    def changes(self) -> list[LayerChange]:
        pairs = [*self._pairs()]
        # How much everything changed, as it does when the machine or the GPU is another.
        drift = _weighted_median(
            [(new.ns / old.ns, old.ns) for *_, old, new in pairs if old and new]
        )
        found = []
        for label, shapes, old, new in pairs:
            before, after = (None if each is None else each.ns for each in (old, new))
            change = LayerChange(label, shapes, before, after, (after or 0) - (before or 0), True)
            change.note = _note(old, new)
            if old and new and change.note in ("slower", "faster"):
                change.clear = (
                    not 1 / _BEYOND_THE_DRIFT < new.ns / old.ns / drift < _BEYOND_THE_DRIFT
                )
            found.append(change)
        return found


def _has_device(benchmark: Benchmark) -> bool:
    return "device_busy_ns" in benchmark.metrics


def _mean(benchmark: Benchmark, phase: str) -> float:
    series = benchmark.phase(phase)
    return fmean(series.samples) if series else 0


def _largest_first(changes: list[LayerChange]) -> list[LayerChange]:
    return sorted(changes, key=lambda each: -abs(each.difference_ns))


def _layers(sides: Sequence[Benchmark]) -> list[LayerChange]:
    changes = _Matching(
        sides, lambda own, e: e.device_ns if _has_device(own) else e.host_ns
    ).changes()
    idle = [_mean(each, "idle") for each in sides]
    counted_ns = (
        sum(e.baseline_ns or 0 for e in changes),
        sum(e.candidate_ns or 0 for e in changes),
    )
    overlap = [_mean(e, "step") - a - b for e, a, b in zip(sides, idle, counted_ns, strict=True)]
    for label, (old, new) in ((_IDLE, idle), (_OVERLAP, overlap)):
        if abs(old) + abs(new) >= 1:
            changes.append(LayerChange(label, "", old, new, new - old, True))
    return _largest_first(changes)


def _host_or_device(sides: Sequence[Benchmark]) -> tuple[bool, str]:
    """Returns whether the host accounts for most of the change, and a sentence on that."""
    step, idle = (_mean(sides[1], phase) - _mean(sides[0], phase) for phase in ("step", "idle"))
    busy, waiting = (("+" if ns >= 0 else "") + duration(ns, 3) for ns in (step - idle, idle))
    is_host = abs(idle) > abs(step - idle)
    figures = f"the device's work changed by {busy} per step, and its idle time by {waiting}."
    return is_host, f"The change is mostly on the {'host' if is_host else 'device'}: {figures}"


def _certainty(sides: Sequence[Benchmark]) -> str:
    before, after = (each.series[0].samples for each in sides)
    if min(len(before), len(after)) == 1:
        return "One profiled step says nothing about how much steps vary."
    write = time_writer(fmean(before), 3)
    ranges = " and ".join(span(min(each), max(each), write) for each in (before, after))
    are_apart = max(before) < min(after) or max(after) < min(before)
    overlap = "do not overlap, but the machine may have changed" if are_apart else "overlap"
    steps = f"{len(before)} and {counted(len(after), 'profiled step')}"
    return f"The {steps} took {ranges}, which {overlap}."


def explain(comparison: Comparison, baseline: Benchmark, candidate: Benchmark) -> None:
    sides, sentences = (baseline, candidate), []
    if min(len(each.series[0].samples) for each in sides) < _FEWEST_FOR_A_VERDICT:
        comparison.verdict, comparison.interval = "inconclusive", None
        comparison.gate = comparison.gate and "undecided"
        # The changes add up to the difference of the means.
        comparison.ratio = _mean(candidate, "step") / _mean(baseline, "step")
    comparison.layers = _layers(sides)
    step_changes.add_to(comparison, baseline, candidate)
    if all(map(_has_device, sides)):
        is_host, sentence = _host_or_device(sides)
        sentences.append(sentence)
        if is_host:
            on_host = _Matching(sides, lambda _, cell: cell.host_ns).changes()
            comparison.host_changes = _largest_first(on_host)[:_HOST_CHANGES_KEPT]
    comparison.advice = " ".join([*sentences, _certainty(sides), _SETTLES_IT])
