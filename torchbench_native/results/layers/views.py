"""Chooses the rows of a count or a profile that a reader asked for."""

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from torchbench_native.errors import UsageError, require
from torchbench_native.results.layers.rows import Layer, self_time, total_time

GROUPINGS = ("module", "type", "operator")


def _matches(path: str, pattern: str) -> bool:
    """Whether `path` or one of its ancestors matches the pattern."""
    if f"{path}.".startswith(f"{pattern}."):
        return True
    return fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"{pattern}.*")


def parents_of(rows: Sequence[Layer]) -> list[int]:
    """Returns the index of each row's nearest ancestor, or -1 if it has none."""
    seen: dict[str, int] = {}
    found = []
    for index, row in enumerate(rows):
        above = row.path.rpartition(".")[0]
        while above and above not in seen:
            above = above.rpartition(".")[0]
        found.append(seen.get(above, -1))
        seen[row.path] = index
    return found


def own_weights(rows: Sequence[Layer], nested: bool) -> dict[str, float]:
    """Returns each row's self time or, for a count, its multiply-adds excluding children."""
    if rows and rows[0].total_ns is not None:
        return {row.path: self_time(row) for row in rows}
    own: dict[str, float] = {row.path: row.macs or 0 for row in rows}
    for row, parent in zip(rows, parents_of(rows), strict=True):
        if nested and parent >= 0:
            own[rows[parent].path] -= row.macs or 0
    return own


@dataclass(frozen=True)
class View:
    """What --by, --path, --depth, --top and --threshold ask for."""

    by: str = "module"
    paths: str | Sequence[str] = ()
    depth: int | None = None
    top: int | None = None
    threshold_ns: float | None = None

    def __post_init__(self) -> None:
        require("path", self.paths, Iterable, "a path of a module, or several")
        require("threshold_ns", self.threshold_ns, Real | None, "a number")
        paths = [self.paths] if isinstance(self.paths, str) else self.paths
        object.__setattr__(self, "paths", tuple(paths))
        if self.by not in GROUPINGS:
            raise UsageError(f"Rows cannot be grouped by {self.by!r}.", f"Use one of {GROUPINGS}.")
        for name, value, least in (("depth", self.depth, 0), ("top", self.top, 1)):
            require(name, value, Integral | None, "a whole number")
            if value is not None and value < least:
                raise UsageError(f"{name} is {value}.", f"Give {least} or more.")

    @property
    def is_tree(self) -> bool:
        return self.by == "module" and self.top is None

    def rows(self, table: list[Layer]) -> list[Layer]:
        """Returns the selected rows: modules in model order, and groups or the top N by cost."""
        rows = table
        if self.paths:
            rows = [row for row in rows if any(_matches(row.path, each) for each in self.paths)]
        if self.depth is not None:
            rows = [row for row in rows if row.depth <= self.depth]
        if self.threshold_ns is not None:
            if table and table[0].total_ns is None:
                raise UsageError("These rows have no times.", "Leave the threshold out.")
            rows = [row for row in rows if total_time(row) >= self.threshold_ns]
        if self.is_tree:
            return rows
        weight = own_weights(table, nested=self.by == "module")
        # At the depth where the tree is cut, a row stands for all below it.
        for row in rows:
            if row.depth == self.depth:
                weight[row.path] = total_time(row) or row.macs or 0
        return sorted(rows, key=lambda row: -weight[row.path])[: self.top]
