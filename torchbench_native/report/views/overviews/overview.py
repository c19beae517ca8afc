"""A table with the statements that lead it, in words that every view uses."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct

from torchbench_native.report.document import Block, Paragraph, Statement, Table
from torchbench_native.text import duration, figure, scaled, size

NOTE = "note"
# How each column of numbers is written, and its unit. The other columns are text.
_TIME: tuple[Callable[[Any], str], str] = (lambda ns: duration(ns, 3), "ns")
_RATE = (lambda rate: f"{rate:,.0f}" if rate >= 1000 else figure(rate, 3), "")
NUMBERS: dict[str, tuple[Callable[[Any], str], str]] = {
    **dict.fromkeys(("call", "cold", "load", "build", "median", "p90", "mean", "tail"), _TIME),
    **dict.fromkeys(("first token", "later token", "p90 gap"), _TIME),
    **dict.fromkeys(("bandwidth", "arithmetic"), (lambda share: f"{share:.0%}", "of 1")),
    "cache a token": (lambda count: f"{count:,} B", "bytes"),
    **dict.fromkeys(("memory", "file", "size"), (size, "bytes")),
    **dict.fromkeys(("items/s", "calls/s", "tokens/s", "prompt tokens/s"), _RATE),
    **dict.fromkeys(("speed", "ratio"), (lambda ratio: f"{ratio:.2f}x", "")),
    **dict.fromkeys(("batch", "seq len", "threads", "examples"), (str, "")),
    "time ratio": (lambda ratio: f"{ratio:.3f}x", ""),
    **dict.fromkeys(("agreement", "worst"), (lambda score: f"{score:.4f}", "")),
    "rate/s": (lambda rate: f"{rate:g}", ""),
    "requests": (lambda count: f"{count:,}", ""),
    "busy": (lambda share: f"{share:.0%}", "of 1"),
    "mean batch": (lambda size: f"{size:.1f}", ""),
    "MACs": (scaled, ""),
    "+/-": (lambda share: f"{share:.1%}", "of 1"),
}


# The headings that a reader sees. The keys stay as they are in CSV and Excel, which programs read.
_HEADINGS = {
    "first token": "time to first token",
    "later token": "per output token",
    "p90 gap": "p90 inter-token",
    "prompt tokens/s": "prefill tok/s",
    "tokens/s": "decode tok/s",
    "cache a token": "KV cache/token",
    "bandwidth": "bandwidth used",
    "arithmetic": "compute used",
    "95% interval": "95% CI",
    "its 95% interval": "95% CI",
    "interval": "95% CI",
    "call": "latency",
    "speed": "speed-up",
    "cold": "cold start",
    "takes": "accepts",
    "busy": "utilisation",
    "cores": "core ids",
    "+/-": "95% CI +/-",
}


class Overview(Struct):
    """A summary table with its headline statements.

    Every row has the same keys, which are the columns. Numbers are not yet formatted.
    """

    title: str
    opening: str  # the sentence that a page opens with
    statements: list[Statement]
    rows: list[dict[str, Any]]
    remarks: list[str] = []
    in_title: Collection[str] = ()  # columns that are the same in every row
    slower: Collection[int] = ()  # indices of the rows whose verdict is "slower"
    # The columns of each table, where one would be too wide. The first has every row, and notes.
    split: Sequence[Sequence[str]] = ()
    grouped_by: str | None = None  # a column, each of whose values gets a table of its own
    how_to: list[Block] = []  # how to act on the statements

    def _table(self, keys: Sequence[str], rows: Sequence[dict[str, Any]], notes: bool) -> Table:
        def cell(key: str, value: Any) -> str:
            if value is None:
                return "-" if key in NUMBERS else ""
            return NUMBERS[key][0](value) if key in NUMBERS else str(value)

        columns = [key for key in keys if any(row[key] is not None for row in self.rows)]
        numbers = [index for index, key in enumerate(columns) if key in NUMBERS]
        cells = [[cell(key, row[key]) for key in columns] for row in rows]
        sentences = [row[NOTE] or "" for row in rows]
        headings = [_HEADINGS.get(key, key) for key in columns]
        return Table(headings, cells, numbers, sentences if notes and any(sentences) else ())

    def tables(self, most: int | None = None) -> list[Block]:
        """Returns the tables. Beyond `most` rows, failed and slower rows take priority."""
        rows = self.rows
        if most is not None and len(rows) > most:
            calm = [not row[NOTE] and index not in self.slower for index, row in enumerate(rows)]
            rows = [rows[index] for index in sorted(range(len(rows)), key=calm.__getitem__)[:most]]
        every = [key for key in rows[0] if key not in (*self.in_title, NOTE)]
        if key := self.grouped_by:
            blocks: list[Block] = []
            for group in dict.fromkeys(row[key] for row in rows):
                own = [row for row in rows if row[key] == group]
                blocks += [Paragraph(group), self._table([k for k in every if k != key], own, True)]
            return blocks
        first, *others = self.split or [every]
        tables: list[Block] = [self._table(first, rows, notes=True)]
        for keys in others:  # a later table has only the rows with a value in its first new column
            about = next((key for key in keys if key not in first), keys[1])
            if own := [row for row in rows if row[about] is not None]:
                tables.append(self._table(keys, own, notes=False))
        return tables
