"""A table with the statements that lead it, in words that every view uses."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from torchbench_native.report.document import Statement, Table
from torchbench_native.text import duration, figure, scaled, size

NOTE = "note"
# How each column of numbers is written, and its unit. The other columns are text.
_TIME: tuple[Callable[[Any], str], str] = (lambda ns: duration(ns, 3), "ns")
_RATE = (lambda rate: f"{rate:,.0f}" if rate >= 1000 else figure(rate, 3), "")
NUMBERS: dict[str, tuple[Callable[[Any], str], str]] = {
    **dict.fromkeys(("call", "cold", "load", "build", "median", "p90"), _TIME),
    **dict.fromkeys(("memory", "file"), (size, "bytes")),
    **dict.fromkeys(("items/s", "calls/s"), _RATE),
    **dict.fromkeys(("speed", "ratio"), (lambda ratio: f"{ratio:.2f}x", "")),
    **dict.fromkeys(("batch", "seq len", "threads"), (str, "")),
    "time ratio": (lambda ratio: f"{ratio:.3f}x", ""),
    "MACs": (scaled, ""),
    "+/-": (lambda share: f"{share:.1%}", "of 1"),
}


class Overview(Struct):
    """Every row has the same keys, which are the columns. Numbers are still numbers."""

    title: str
    statements: list[Statement]
    rows: list[dict[str, Any]]
    remarks: list[str] = []
    in_title: Collection[str] = ()  # columns that are the same in every row
    slower: Collection[int] = ()  # rows with that verdict

    def table(self, most: int | None = None) -> Table:
        """Where there is no room for all, the rows that need attention come first."""

        def cell(key: str, value: Any) -> str:
            if value is None:
                return "-" if key in NUMBERS else ""
            return NUMBERS[key][0](value) if key in NUMBERS else str(value)

        keys = (key for key in self.rows[0] if key not in (*self.in_title, NOTE))
        columns = [key for key in keys if any(row[key] is not None for row in self.rows)]
        rows = self.rows
        if most is not None and len(rows) > most:
            calm = [not row[NOTE] and index not in self.slower for index, row in enumerate(rows)]
            rows = [rows[index] for index in sorted(range(len(rows)), key=calm.__getitem__)[:most]]
        notes = [row[NOTE] or "" for row in rows]
        numbers = [index for index, key in enumerate(columns) if key in NUMBERS]
        cells = [[cell(key, row[key]) for key in columns] for row in rows]
        return Table(columns, cells, numbers, notes if any(notes) else ())
