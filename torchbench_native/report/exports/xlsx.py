"""An Excel workbook."""

import io
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import xlsxwriter

from torchbench_native.report.palette import OTHER, SERIES
from torchbench_native.report.views import sheets
from torchbench_native.report.views.layer_rows import heavy
from torchbench_native.results.layers.rows import self_time
from torchbench_native.results.model import Result
from torchbench_native.text import duration, inert

MOST_ROWS = 1_048_576  # Excel's limits
_LONGEST_TEXT = 32_767
_ROWS_MEASURED = 200
_MOST_PIES = 12


def _text(text: str) -> str:
    text = inert(text).replace("\ufffe", "?").replace("\uffff", "?")
    if len(text) >= _LONGEST_TEXT:
        return text[: _LONGEST_TEXT - 4] + "..."
    # XlsxWriter would take <r>...</r> to be its own markup for rich text.
    return f"{text} " if text.endswith("</r>") else text


class _Book:
    """A workbook, written a row at a time."""

    def __init__(self, stream: io.BytesIO) -> None:
        self.book = xlsxwriter.Workbook(stream, {"constant_memory": True})
        self._header = self.book.add_format({"bold": True, "bottom": 1, "bg_color": "#E8EEF4"})
        self._warning = self.book.add_format({"bold": True, "font_color": "#B34700"})
        self._formats = [
            (re.compile(pattern), self.book.add_format({"num_format": shown}))
            for pattern, shown in (
                (r"\(of 1\)$", "0.0%"),
                (r"\(ms\)$", "0.000###"),
                (r"ratio|GFLOP/s", "0.000"),
                (r"\(bytes\)$|^(parameters|trainable|buffers|MACs|FLOPs|activations)$", "#,##0"),
            )
        ]

    def sheet(self, name: str, table: sheets.Sheet, length: int | None = None) -> Any:
        """Adds a sheet, unless the table has no rows. Give `length` if the rows are an iterator."""
        rows = iter(table.rows if length is not None else (listed := list(table.rows)))
        length = len(listed) if length is None else length
        if not length:
            return None
        sheet, first = self.book.add_worksheet(name), list(itertools.islice(rows, _ROWS_MEASURED))
        styles = [next((f for p, f in self._formats if p.search(t)), None) for t in table.header]
        for column, title in enumerate(table.header):
            texts = (len(c) if isinstance(c := row[column], str) else 12 for row in first)
            sheet.set_column(column, column, min(70, max(len(title) + 4, *texts) + 2))
            sheet.write_string(0, column, title, self._header)
        if (kept := min(length, MOST_ROWS - 1)) < length:
            left = (
                f"{length - kept:,} of {length:,} rows are left out, because of Excel's row limit."
            )
            advice = "All are in the result's .json, and in -o FILE.samples.csv."
            sheet.write_string(0, len(table.header) + 1, f"{left} {advice}", self._warning)
        for index, row in enumerate(itertools.islice(itertools.chain(first, rows), kept), start=1):
            for column, cell in enumerate(row):
                if isinstance(cell, str):
                    sheet.write_string(index, column, _text(cell))
                elif isinstance(cell, bool):
                    sheet.write_boolean(index, column, cell)
                elif cell is not None and math.isfinite(cell):
                    sheet.write_number(index, column, cell, styles[column])
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, kept, len(table.header) - 1)
        return sheet

    def pie(self, sheet: Any, title: str, start: int, rows: Sequence[list[sheets.Cell]]) -> Any:
        chart, last = self.book.add_chart({"type": "pie"}), start + len(rows) - 1
        colours = [*itertools.islice(itertools.cycle(SERIES), len(rows) - 1), OTHER]
        chart.add_series(
            {
                "categories": [sheet.name, start, 1, last, 1],
                "values": [sheet.name, start, 3, last, 3],
                "categories_data": [_text(str(row[1])) for row in rows],
                "values_data": [row[3] for row in rows],
                "points": [{"fill": {"color": c}, "border": {"color": "white"}} for c in colours],
                "data_labels": {"percentage": True, "position": "outside_end"},
            }
        )
        chart.set_title({"name": title, "name_font": {"size": 12}})
        chart.set_size({"width": 760, "height": 480})
        return chart


def _over_threshold(book: _Book, result: Result, threshold_ns: float | None) -> None:
    rows: list[list[sheets.Cell]] = []
    pies = []
    for each in result.benchmarks:
        over, rest, least = heavy(each, threshold_ns)
        slices = [(row.label, row.type, self_time(row)) for row in over]
        slices.append(("other", "", rest))
        if whole := sum(ns for _, _, ns in slices):
            title = f"Layers with {duration(least)} or more of self time"
            pies.append((title, len(rows) + 1, len(slices)))
            for label, kind, ns in slices:
                rows.append([each.name, label, kind, ns / 1e6, ns / whole, least / 1e6])
    roots = (each.layers[0] for each in result.benchmarks if each.layers)
    side = "device " if any(root.device_total_ns is not None for root in roots) else ""
    header = ["benchmark", "layer", "type", f"{side}self (ms)", "share (of 1)", "threshold (ms)"]
    sheet = book.sheet("Over threshold", sheets.Sheet(header, rows))
    for index, (title, start, count) in enumerate(pies[:_MOST_PIES]):
        if len(pies) > 1:
            title += f" (rows {start + 1} to {start + count})"
        chart = book.pie(sheet, title, start, rows[start - 1 : start - 1 + count])
        sheet.insert_chart(1 + 25 * index, len(header) + 1, chart)


def render(result: Result, threshold_ns: float | None) -> bytes:
    stream = io.BytesIO()
    book = _Book(stream)
    book.sheet("Overview", sheets.overview(result))
    book.sheet("Summary", sheets.summary(result))
    book.sheet("Notices", sheets.notices(result))
    book.sheet("Findings", sheets.findings(result))
    book.sheet("Lines", sheets.lines(result))
    book.sheet("Samples", sheets.samples(result), sheets.sample_count(result))
    book.sheet("Layers", sheets.layers(result))
    _over_threshold(book, result, threshold_ns)
    book.sheet("Operators", sheets.layers(result, "operators"))
    book.sheet("Changes", sheets.changes(result))
    book.sheet("Counts", sheets.counts(result))
    book.sheet("Conditions", sheets.conditions(result))
    book.book.close()
    return stream.getvalue()
