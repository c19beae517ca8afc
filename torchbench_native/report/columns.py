"""Aligned plain text, which survives a pipe and a paste into a pull request."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Sequence

from torchbench_native.results.text import inert

WIDTH = 80
_NARROWEST_NAMES = 8


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def table(
    rows: Sequence[Sequence[str]], right: Sequence[int] = (), indent: str = "  "
) -> list[str]:
    """Columns are left-aligned, but for those in `right`. A cell is never cut short."""
    return [line for lines in table_rows(rows, right, indent) for line in lines]


def table_rows(
    rows: Sequence[Sequence[str]], right: Sequence[int], indent: str = "  "
) -> list[list[str]]:
    """The lines of each row."""
    cells = [[inert(cell) for cell in row] for row in rows]
    count = max(map(len, cells), default=0)
    # A row's last cell may run on, unless it is a number.
    widths = [
        max((_width(row[i]) for row in cells if i < len(row) - (i not in right)), default=0)
        for i in range(count)
    ]
    # A name too long for the screen gets a line of its own, above its numbers.
    numbers = max(right, default=0) + 1
    room = WIDTH - len(indent) - sum(width + 2 for width in widths[1:numbers])
    if right and 0 not in right and widths[0] > room >= _NARROWEST_NAMES:
        fitting = (_width(row[0]) for row in cells if _width(row[0]) <= room)
        widths[0] = max(fitting, default=0)
    blocks: list[list[str]] = []
    for row in cells:
        blocks.append(lines := [])
        if row[1:] and _width(row[0]) > widths[0]:
            lines.append(indent + row[0])
            row[0] = ""
        pads = [" " * (widths[i] - _width(cell)) for i, cell in enumerate(row)]
        padded = [pads[i] + cell if i in right else cell + pads[i] for i, cell in enumerate(row)]
        lines.append((indent + "  ".join(padded)).rstrip())
    return blocks


def paragraph(text: str, first: str = "", rest: str = "  ") -> list[str]:
    return textwrap.wrap(
        inert(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
