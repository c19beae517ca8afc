"""CSV, which holds one table."""

from __future__ import annotations

import csv
import io

from torchbench_native.report import tables
from torchbench_native.results.model import Result
from torchbench_native.results.text import inert


def _text(cell: tables.Cell) -> tables.Cell:
    """A spreadsheet would run text that starts like a formula, even after a `;` that splits it."""
    if not isinstance(cell, str):
        return cell
    parts = inert(cell).split(";")
    return ";".join("'" * part.lstrip(' "').startswith(tuple("=+-@")) + part for part in parts)


def _render(table: tables.Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table.header)
    writer.writerows([_text(cell) for cell in row] for row in table.rows)
    return text.getvalue()


def main_table(result: Result) -> str:
    """The overview, if there is one; the layers of counts and profiles; otherwise the summary."""
    if (overview := tables.overview(result)).header:
        return _render(overview)
    layered = not result.comparisons and all("rows" in each.metrics for each in result.benchmarks)
    return _render(tables.layers(result) if layered else tables.summary(result))


def samples(result: Result) -> str:
    return _render(tables.samples(result))
