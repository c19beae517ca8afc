"""Chooses the rows of a count or a profile that a reader asked for."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchbench_native.errors import UsageError
from torchbench_native.results.text import counted, scaled, time_unit, time_writer

if TYPE_CHECKING:
    from torchbench_native.results.layers import Layer, LayerChange
    from torchbench_native.results.model import Benchmark

GROUPINGS = ("module", "type", "operator")
_ROWS_UNASKED = 40
_HEAVY_SHARE = 0.02


def _matches(path: str, pattern: str) -> bool:
    """A match brings all that lies below it."""
    if f"{path}.".startswith(f"{pattern}."):
        return True
    return fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"{pattern}.*")


def parents_of(rows: Sequence[Layer]) -> list[int]:
    """The index of the nearest row above each; -1 for one that has none."""
    seen: dict[str, int] = {}
    found = []
    for index, row in enumerate(rows):
        above = row.path.rpartition(".")[0]
        while above and above not in seen:
            above = above.rpartition(".")[0]
        found.append(seen.get(above, -1))
        seen[row.path] = index
    return found


def overview(benchmark: Benchmark) -> tuple[list[Layer], int]:
    """The rows to show unasked, and how many are left out: the tree, as deep as fits a screen."""
    rows = benchmark.layers
    if "view" in benchmark.metrics:
        return rows, 0
    rows = [row for row in rows if row.calls or row.total_ns or row.parameters or row.macs]
    if benchmark.metrics.get("rows") == "operators":
        rows[1:] = sorted(rows[1:], key=lambda row: -(row.time("total")[0] or row.macs or 0))
    if len(rows) <= _ROWS_UNASKED:
        return rows, 0
    deepest = max(1, sorted(row.depth for row in rows)[_ROWS_UNASKED] - 1)
    kept = [row for row in rows if row.depth <= deepest][:_ROWS_UNASKED]
    return kept, len(rows) - len(kept)


def brief(benchmark: Benchmark) -> list[list[str]]:
    """The overview as text, under a header, for a notebook or a pull request."""
    rows, left_out = overview(benchmark)
    timed = any(row.total_ns is not None for row in rows)
    write = time_writer(max((row.time("total")[0] or 0 for row in rows), default=0))
    side = "device " * any(row.device_total_ns is not None for row in rows)
    table = [
        ["layer", "type", *[f"{side}self", f"{side}total", "share"] * timed, "parameters", "MACs"]
    ]
    for row in rows:
        times = [write(row.time(part)[0] or 0) for part in ("self", "total")]
        macs = (scaled(row.macs) if row.macs else "") + "+?" * row.uncounted
        counts = [scaled(row.parameters) if row.parameters else "", macs]
        table.append([row.label, row.type, *[*times, f"{row.share or 0:.1%}"] * timed, *counts])
    return table + [[f"{left_out:,} more", *[""] * (len(table[0]) - 1)]] * bool(left_out)


def change_table(found: Sequence[LayerChange], most: int = 12) -> list[list[str]]:
    """The largest changes as text, then the rest and the sum, under a header."""
    unit, scale = time_unit(max(max(c.baseline_ns or 0, c.candidate_ns or 0) for c in found))
    rows = [[f"self time, {unit}", "before", "after", "change", ""]]
    for each in found[:most]:
        sides = (
            "-" if ns is None else f"{ns / scale:.3f}"
            for ns in (each.baseline_ns, each.candidate_ns)
        )
        label = f"{each.label} {each.type if each.type != 'operator' else ''}".strip()
        rows.append([label, *sides, f"{each.difference_ns / scale:+.3f}", each.doubt])
    rest = found[most:]
    for label, group in [(counted(len(rest), "more row"), rest)] * bool(rest) + [("all", found)]:
        rows.append(
            [label, "", "", f"{sum(each.difference_ns for each in group) / scale:+.3f}", ""]
        )
    return rows


def heavy(benchmark: Benchmark, threshold_ns: float | None) -> tuple[list[Layer], float, float]:
    """The rows whose self time reaches a threshold, the time of all others, and the threshold."""
    timed = [(row.time("self")[0] or 0, row) for row in benchmark.layers]
    if "view" in benchmark.metrics:  # the rows that it lacks may have been heavy
        timed = []
    whole = sum(ns for ns, _ in timed)
    least = _HEAVY_SHARE * whole if threshold_ns is None else threshold_ns
    over = sorted((pair for pair in timed if pair[0] and pair[0] >= least), key=lambda p: -p[0])
    return [row for _, row in over], max(0, whole - sum(ns for ns, _ in over)), least


def own_weights(rows: Sequence[Layer], nested: bool) -> dict[str, float]:
    """Self time, or in a count the multiply-adds that are not those of a child."""
    if rows and rows[0].total_ns is not None:
        return {row.path: row.time("self")[0] or 0 for row in rows}
    own: dict[str, float] = {row.path: row.macs or 0 for row in rows}
    for row, parent in zip(rows, parents_of(rows), strict=True):
        if nested and parent >= 0:
            own[rows[parent].path] -= row.macs or 0
    return own


@dataclass(frozen=True)
class View:
    by: str = "module"
    paths: str | Sequence[str] = ()
    depth: int | None = None
    top: int | None = None
    threshold_ns: float | None = None

    def __post_init__(self) -> None:
        paths = [self.paths] if isinstance(self.paths, str) else self.paths
        object.__setattr__(self, "paths", tuple(paths))
        if self.by not in GROUPINGS:
            raise UsageError(f"Rows cannot be grouped by {self.by!r}.", f"Use one of {GROUPINGS}.")
        for name, value, least in (("depth", self.depth, 0), ("top", self.top, 1)):
            if value is not None and value < least:
                raise UsageError(f"{name} is {value}.", f"Give {least} or more.")

    @property
    def is_tree(self) -> bool:
        return self.by == "module" and self.top is None

    def _table(self, benchmark: Benchmark) -> list[Layer]:
        if not benchmark.layers:
            raise UsageError(f"{benchmark.name} has no layers.", "Make it with count or profile.")
        if self.by == "module":
            return benchmark.layers
        return (benchmark.types if self.by == "type" else []) or benchmark.operators

    def rows(self, benchmark: Benchmark) -> list[Layer]:
        """Modules come in the model's order; groups and the top N, heaviest first."""
        table = rows = self._table(benchmark)
        if self.paths:
            rows = [row for row in rows if any(_matches(row.path, each) for each in self.paths)]
        if self.depth is not None:
            rows = [row for row in rows if row.depth <= self.depth]
        if self.threshold_ns is not None:
            if table and table[0].total_ns is None:
                raise UsageError("These rows have no times.", "Leave the threshold out.")
            rows = [row for row in rows if (row.time("total")[0] or 0) >= self.threshold_ns]
        if self.is_tree:
            return rows
        weight = own_weights(table, nested=self.by == "module")
        # At the depth where the tree is cut, a row stands for all below it.
        for row in (row for row in rows if row.depth == self.depth):
            weight[row.path] = row.time("total")[0] or row.macs or 0
        return sorted(rows, key=lambda row: -weight[row.path])[: self.top]
