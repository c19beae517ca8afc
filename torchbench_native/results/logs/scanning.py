"""Finds the records in a piece of log text."""

import json
import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from torchbench_native.results.logs.rows import DamagedRecordError, Row, number, rows_of

_MARKER = re.compile(r"(?:PyTorch|Caffe2)Observer(?![A-Za-z0-9_.])[ \t:\u00a0]*")
_LONGEST_RECORD = 1 << 18
_FOOTER = re.compile(
    r"Main run finished\. (Micro|Milli)seconds per iter: (\S+)\. Iters per second: ([\w.+-]+)"
)
# A literal at the front lets the regex engine skip ahead; the markers are checked by counting.
_RECORD_TO_LINE_END = re.compile(rb"Observer (\{.*\})")


class Footer(Struct):
    """The benchmark binaries' last line."""

    unit: str
    per_iteration: float
    per_second: float


class Damage(Struct):
    """A record that cannot be used."""

    line: int
    reason: str


class PlainRow(Struct, forbid_unknown_fields=True, gc=False):
    """A record with a value and nothing more."""

    type: str
    metric: str
    unit: str
    value: float


_decode_plain_rows = msgspec.json.Decoder(list[PlainRow], strict=False).decode
_decode_one = json.JSONDecoder(strict=False).raw_decode


def plain_rows(piece: bytes) -> list[PlainRow] | None:
    """The fast path: returns the rows if every record is a clean value row, or else None."""
    markers = piece.count(b"Observer")
    if markers != piece.count(b"PyTorchObserver {") and markers != piece.count(b"Caffe2Observer {"):
        return None
    records = _RECORD_TO_LINE_END.findall(piece)
    if len(records) != markers or b"Main run finished" in piece:
        return None
    try:
        rows = _decode_plain_rows(b"[" + b",".join(records) + b"]")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return rows if len(rows) == markers else None


def _records_in(line: str, line_number: int) -> Iterator[Row | Damage]:
    position = 0
    while marker := _MARKER.search(line, position):
        position = marker.end()
        # Bounded, so that a line of many broken records is not read again for each of them.
        text = line[position : position + _LONGEST_RECORD]
        try:
            record, length = _decode_one(text)
        except (ValueError, RecursionError):
            record, length = None, 0
        if not isinstance(record, dict):
            yield Damage(line_number, "its JSON is missing, cut off or malformed")
            continue
        position += length
        try:
            yield from rows_of(record)
        except DamagedRecordError as error:
            yield Damage(line_number, str(error))


def scan(piece: bytes, first_line: int) -> Iterator[Row | Footer | Damage]:
    """The slow path: parses a piece line by line, and reports damaged records."""
    for line_number, raw in enumerate(piece.split(b"\n"), first_line):
        if b"Observer" not in raw and b"Main run" not in raw:
            continue
        line = raw.decode(errors="replace")
        yield from _records_in(line, line_number)
        for prefix, *figures in _FOOTER.findall(line):
            try:
                per_iteration, per_second = (number(each.rstrip(".")) for each in figures)
            except DamagedRecordError:
                continue  # zero iterations print nan or inf
            yield Footer("us" if prefix == "Micro" else "ms", per_iteration, per_second)
