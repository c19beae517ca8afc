"""Text within 80 columns, which survives a pipe and a paste into a pull request.

rich measures the cells, and styles the lines at a terminal. Its Console and Table are not imported
for a pipe: that would make a short command a fifth slower.
"""

import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.cells import cell_len

from torchbench_native.report import document as doc
from torchbench_native.text import inert

Line = tuple[str, str]  # the text, and rich's name for its style
_WIDTH = 80
_NARROWEST_NAMES = 8
_GAP = "  "


def _wrapped(text: str, first: str = "", rest: str = "  ", style: str = "") -> list[Line]:
    wrapper = textwrap.TextWrapper(_WIDTH, first, rest)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return [(line, style) for line in wrapper.wrap(inert(text))]


def _table(table: doc.Table) -> Iterator[Line]:
    """Yields a table's lines. Cells are never truncated: a long name gets a line of its own."""
    rows = [[inert(cell) for cell in row] for row in table.filled()]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    indent, last = "  " if table.detail else "", max(table.numbers, default=0)
    room = _WIDTH - len(indent) - sum(width + len(_GAP) for width in widths[1 : last + 1])
    if rows and last and 0 not in table.numbers and room >= _NARROWEST_NAMES:
        widths[0] = max((n for row in rows if (n := cell_len(row[0])) <= room), default=0)
    notes = dict(enumerate(table.notes, start=len(rows) - len(table.rows)))
    for index, row in enumerate(rows):
        if any(row[1:]) and cell_len(row[0]) > widths[0]:
            yield indent + row[0], ""
            row[0] = ""
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = (p + row[i] if i in table.numbers else row[i] + p for i, p in enumerate(pads))
        yield (indent + _GAP.join(cells)).rstrip(), "bold" if table.header and not index else ""
        yield from _wrapped(notes.get(index, ""), "    ", "    ")


def _lines(blocks: Sequence[doc.Block]) -> Iterator[Line]:
    for block in blocks:
        match block:
            case doc.Paragraph():
                text, indent = block.lead + block.text, "  " if block.detail else ""
                whole = [(indent + inert(text), "")]
                yield from _wrapped(text, indent, f"{indent}  ") if block.wraps else whole
            case doc.Code():
                yield from ((inert(line), "") for line in ["", *block.text.splitlines(), ""])
            case doc.Answer():
                for statement in block.statements:
                    yield from _wrapped(str(statement), style="bold")
                    yield from _lines(doc.details(statement.details))
            case doc.Notes():
                for each in block.notices:
                    yield from _wrapped(f"{each.message} {each.advice}", "note: ", "      ")
            case doc.Table():
                yield from _table(block)
            case doc.Facts():
                yield from _lines([doc.Paragraph(block.title), doc.Table([], block.pairs)])
            case doc.Section():
                yield "", ""
                yield from _lines([doc.Paragraph(f"{block.title} {block.subtitle}"), *block.blocks])


def render(document: doc.Document, stream: TextIO | None = None) -> str:
    """Returns the document as text, with styles only if `stream` is a terminal."""
    if stream is None or not stream.isatty():
        return "".join(f"{text}\n" for text, _ in _lines(document.blocks))
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    with console.capture() as captured:
        for text, style in _lines(document.blocks):
            console.print(Text(text, style))
    return captured.get()
