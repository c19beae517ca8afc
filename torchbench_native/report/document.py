"""Headings, sentences, tables and charts: what a view builds and a renderer draws."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from torchbench_native.results.notices import Notice
from torchbench_native.text import counted


class Paragraph(Struct):
    """A paragraph of text. A `detail` paragraph explains the block above it."""

    text: str
    detail: bool = False
    lead: str = ""  # emphasised words before the text
    wraps: bool = True  # False for text that must stay on one line, such as a path


class Code(Struct):
    """Lines of Python, to be copied."""

    text: str


class Statement(Struct):
    """A headline figure and its uncertainty."""

    subject: str  # the user's own name for it
    figure: str
    certainty: str
    details: list[str] = []
    verdict: str = ""

    def __str__(self) -> str:
        said = f"{self.subject}: {self.figure}"
        return f"{said} ({self.certainty})" if self.certainty else said


class Answer(Struct):
    """The headline statements of a report."""

    statements: Sequence[Statement]


class Notes(Struct):
    """A result's notices."""

    notices: Sequence[Notice]


class Table(Struct):
    """A table of formatted cells. A row may omit its trailing cells."""

    header: Sequence[str]  # may be empty
    rows: Sequence[Sequence[str]]
    numbers: Collection[int] = ()  # the columns that are aligned to the right
    notes: Sequence[str] = ()  # a sentence for each row, if any has one
    detail: bool = True  # the table belongs to the heading above it

    def filled(self) -> list[list[str]]:
        """The header, if there is one, and the rows, all of one length."""
        lines = [self.header, *self.rows] if self.header else self.rows
        count = max([1, *map(len, lines)])
        return [[*line, *[""] * (count - len(line))] for line in lines]

    def with_notes_as_a_column(self) -> Table:
        if not self.notes:
            return self
        rows = [[*row, note] for row, note in zip(self.rows, self.notes, strict=True)]
        return Table([*self.header, "note"], rows, self.numbers)


class Facts(Struct):
    """Name-value pairs under a collapsible title."""

    title: str
    pairs: Sequence[tuple[str, str]]
    folded: bool = True


class Chart(Struct):
    """A chart, drawn only in HTML. `macro` names a macro in renderers/assets/charts.html."""

    macro: str
    data: dict[str, Any]


class Section(Struct):
    """Blocks that belong together, set apart from those before them."""

    blocks: Sequence[Block]
    title: str = ""
    subtitle: str = ""
    name: str = ""  # for a page's style sheet and links
    folded: bool = False


Block = Paragraph | Code | Answer | Notes | Table | Facts | Chart | Section


def details(lines: Iterable[str]) -> list[Block]:
    return [Paragraph(line, detail=True) for line in lines]


def and_more(count: int, noun: str) -> str:
    """Returns a sentence such as " 3 more rows are below.", or "" if `count` is 0."""
    verb = "are" if count > 1 else "is"
    return f" {counted(count, f'more {noun}')} {verb} below." if count else ""


def chart_section(macro: str, data: dict[str, Any], title: str, name: str, caption: str) -> Section:
    return Section([Paragraph(caption, detail=True), Chart(macro, data)], title, name, macro)


class Document(Struct):
    """A whole report. Only page-like formats show the title, the byline and the footer."""

    blocks: Sequence[Block]
    title: str = "Result"
    byline: Sequence[str] = ()
    footer: Sequence[str] = ()


def _reworded_block(block: Block, reword: Callable[[str], str]) -> Block:
    match block:
        case Paragraph():
            return replace(block, text=reword(block.text))
        case Answer():
            return Answer([replace(e, details=[*map(reword, e.details)]) for e in block.statements])
        case Notes():
            return Notes(
                [Notice(e.code, reword(e.message), reword(e.advice)) for e in block.notices]
            )
        case Table():
            return replace(block, notes=[*map(reword, block.notes)])
        case Section():
            return replace(block, blocks=[_reworded_block(each, reword) for each in block.blocks])
    return block


def reworded(document: Document, reword: Callable[[str], str]) -> Document:
    """A copy with every sentence passed through `reword`. Figures, cells and code are untouched."""
    return replace(document, blocks=[_reworded_block(each, reword) for each in document.blocks])
