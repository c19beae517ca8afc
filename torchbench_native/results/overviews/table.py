"""A table with the statements that lead it, in words that every view uses."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torchbench_native.results.answer import Statement
from torchbench_native.results.text import duration, figure, scaled, size
from torchbench_native.stats.summary import Summary

if TYPE_CHECKING:
    from torchbench_native.results.model import Benchmark, Series

Summarise = Callable[["Series"], Summary | None]
NOTE = "note"
# How each column of numbers is written, and its unit. The other columns are text.
_TIME: tuple[Callable[[Any], str], str] = (lambda ns: duration(ns, 3), "ns")
NUMBERS: dict[str, tuple[Callable[[Any], str], str]] = {
    **dict.fromkeys(("call", "cold", "load", "build", "median", "p90"), _TIME),
    **dict.fromkeys(("memory", "file"), (size, "bytes")),
    **dict.fromkeys(
        ("items/s", "calls/s"),
        (lambda rate: f"{rate:,.0f}" if rate >= 1000 else figure(rate, 3), ""),
    ),
    **dict.fromkeys(("speed", "ratio"), (lambda ratio: f"{ratio:.2f}x", "")),
    **dict.fromkeys(("batch", "threads"), (str, "")),
    "MACs": (scaled, ""),
    "+/-": (lambda share: f"{share:.1%}", "of 1"),
}


@dataclass
class Overview:
    title: str
    statements: list[Statement]
    rows: list[dict[str, Any]]
    remarks: list[str] = field(default_factory=list)
    in_title: Collection[str] = ()  # columns that are the same in every row

    @property
    def columns(self) -> list[str]:
        """Those that hold anything. Every row has the same keys."""
        keys = (key for key in self.rows[0] if key not in self.in_title)
        return [key for key in keys if any(row[key] is not None for row in self.rows)]

    def written(self) -> list[list[str]]:
        """With the header first."""

        def cell(key: str, value: Any) -> str:
            if value is None:
                return "-" if key in NUMBERS else ""
            return NUMBERS[key][0](value) if key in NUMBERS else str(value)

        columns = self.columns
        return [columns, *([cell(key, row[key]) for key in columns] for row in self.rows)]


def median_of(benchmark: Benchmark, phase: str) -> float | None:
    series = benchmark.phase(phase)
    return statistics.median(series.samples) if series and series.samples else None
