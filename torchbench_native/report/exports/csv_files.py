"""CSV exports. Each file holds one table."""

import csv
import io

from torchbench_native.report.views import sheets
from torchbench_native.report.views.benchmarks.choosing import view_of
from torchbench_native.results.model import Result
from torchbench_native.text import inert


def _text(cell: sheets.Cell) -> sheets.Cell:
    """Escapes text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    text = inert(cell)
    return f"'{text}" if text.lstrip(' "').startswith(tuple("=+-@")) else text


def _render(table: sheets.Sheet) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table.header)
    writer.writerows([_text(cell) for cell in row] for row in table.rows)
    return text.getvalue()


def main_table(result: Result) -> str:
    """The overview, if there is one; the layers of counts and profiles; otherwise the summary."""
    if (overview := sheets.overview(result)).header:
        return _render(overview)
    layered = not result.comparisons and all(view_of(b).tabulates_layers for b in result.benchmarks)
    return _render(sheets.layers(result) if layered else sheets.summary(result))


def samples(result: Result) -> str:
    return _render(sheets.samples(result))
