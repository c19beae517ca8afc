"""Plain text within 80 columns, which survives a pipe and a paste into a pull request."""

import io
import textwrap
from collections.abc import Iterator

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from torchbench_native.report import document as doc
from torchbench_native.text import inert

_WIDTH = 80
_NARROWEST_NAMES = 8
_GAP = 2
_UNLIMITED = 1 << 30  # a cell is never cut short


def _wrapped(text: str, first: str = "", rest: str = "  ") -> list[str]:
    return textwrap.wrap(
        inert(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _room_for_names(table: doc.Table, cells: list[list[str]], indent: str) -> int:
    """What the first column may take, if the numbers are to stay on the screen."""
    if not table.numbers or 0 in table.numbers:
        return _UNLIMITED
    columns = list(zip(*cells, strict=True))[1 : max(table.numbers) + 1]
    room = _WIDTH - len(indent) - sum(max(map(cell_len, column)) + _GAP for column in columns)
    return room if room >= _NARROWEST_NAMES else _UNLIMITED


def _aligned(table: doc.Table, cells: list[list[str]]) -> list[str]:
    """A line for each row. rich takes long over a cell, so it gets each column as one cell."""
    grid = rich.table.Table.grid(padding=(0, _GAP, 0, 0))
    for index in range(len(cells[0])):
        grid.add_column(justify="right" if index in table.numbers else "left", no_wrap=True)
    grid.add_row(*(Text("\n".join(column)) for column in zip(*cells, strict=True)))
    console = Console(file=io.StringIO(), width=_UNLIMITED, height=1, force_jupyter=False)
    return "".join(segment.text for segment in console.render(grid)).split("\n")


def _table(table: doc.Table) -> Iterator[str]:
    if not (cells := [[inert(cell) for cell in row] for row in table.filled()]):
        return
    indent = "  " if table.detail else ""
    room = _room_for_names(table, cells, indent)
    long_names = {index: row[0] for index, row in enumerate(cells) if cell_len(row[0]) > room}
    for index in long_names:
        cells[index][0] = ""
    notes = dict(enumerate(table.notes, start=len(cells) - len(table.rows)))
    for index, line in enumerate(_aligned(table, cells)[: len(cells)]):
        if index in long_names:  # on a line of its own, above its numbers
            yield indent + long_names[index]
        if line.strip() or index not in long_names:
            yield (indent + line).rstrip()
        yield from _wrapped(notes.get(index, ""), "    ", "    ")


def _lines(block: doc.Block) -> Iterator[str]:
    match block:
        case doc.Paragraph():
            text, indent = block.lead + block.text, "  " if block.detail else ""
            yield from (
                _wrapped(text, indent, f"{indent}  ") if block.wraps else [indent + inert(text)]
            )
        case doc.Answer():
            for statement in block.statements:
                yield from _wrapped(str(statement))
                for detail in statement.details:
                    yield from _wrapped(detail, "  ", "    ")
        case doc.Notes():
            for notice in block.notices:
                yield from _wrapped(f"{notice.message} {notice.advice}", "note: ", "      ")
        case doc.Table():
            yield from _table(block)
        case doc.Facts():
            yield from _wrapped(block.title)
            yield from _table(doc.Table([], block.pairs))
        case doc.Section():
            yield ""
            yield from _wrapped(f"{block.title} {block.subtitle}")
            for inner in block.blocks:
                yield from _lines(inner)


def render(document: doc.Document) -> str:
    return "".join(f"{line}\n" for block in document.blocks for line in _lines(block))
