"""Streams a trace's JSON as batches of events, so that a large file needs little memory."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from torchbench_native.results.streams import CutOffError, open_binary, utf8_chunks

_BATCH_BYTES, _LONGEST_HEADER = 1 << 20, 32 << 20
_EVENTS_START = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*\[(?=\s*\{)')
_A_RESULT = re.compile(rb'\s*\{\s*"(schema|meta)"\s*:')
_BETWEEN_EVENTS = re.compile(rb'(?<=\})\s*,\s*(?=\{\s*"(?:ph|name|args|cat)"\s*:)')
_NEXT_OBJECT = re.compile(r'\s*,\s*(?=\{\s*"(?:ts|dur|pid|tid|id|s|bp)"\s*:)')
_NOT_A_NUMBER = re.compile(r":\s*-?(inf|nan)\b")
_LENIENT = json.JSONDecoder(strict=False)


class Arguments(Struct, gc=False, frozen=True):
    """The arguments of an event that we use. Shapes stay undecoded until they are shown."""

    correlation: int = -1
    external_id: int = field(default=-1, name="External id")
    sequence: int = field(default=-1, name="Sequence number")
    shapes: Raw = field(default=Raw(), name="Input Dims")
    dtypes: Raw = field(default=Raw(), name="Input type")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    group: Raw = field(default=Raw(), name="Process Group Ranks")
    allocated: int = field(default=0, name="Bytes")
    device_type: int = field(default=0, name="Device Type")


class Event(Struct, gc=False):
    """One event of the Chrome trace format. Times are in microseconds."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: Arguments = Arguments()


_BATCH = msgspec.json.Decoder(list[Event], strict=False)


def _start_of_events(chunks: Iterator[bytes]) -> tuple[bytes, bytes] | None:
    """Reads up to the list of events. Returns the text before it, and what was read after that."""
    text = b""
    for chunk in chunks:
        searched, text = max(0, len(text) - 64), text + chunk
        if _A_RESULT.match(text) or text.lstrip()[:1] not in (b"{", b"[", b""):
            return None
        if found := _EVENTS_START.search(text, searched):
            return text[: found.start()], text[found.end() :]
        if len(text) > _LONGEST_HEADER:
            break
    return None


def is_chrome_trace(path: str | os.PathLike[str]) -> bool:
    with contextlib.suppress(CutOffError), open_binary(path) as stream:
        return _start_of_events(utf8_chunks(stream)) is not None
    return False


def _members(text: str) -> dict[str, Any]:
    """Decodes the members of the outer object that stand before or after the events."""
    with contextlib.suppress(ValueError):
        found: dict[str, Any] = _LENIENT.decode("{" + text.strip().strip(",") + "}")
        return found
    return {}


class TraceFile:
    """One file. Its other attributes are complete once `batches` has ended."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self.metadata: dict[str, Any] = {}
        self.is_cut_off, self.damaged_events = True, 0

    def _one_by_one(self, text: bytes) -> tuple[list[Event], str]:
        """Decodes events separately, and returns them and the text after the last.

        Some releases write names without escaping them, and `inf` as a copy's bandwidth.
        """
        events, rest = [], ""
        for piece in _BETWEEN_EVENTS.split(text):
            source, rest = _NOT_A_NUMBER.sub(": 0", piece.decode(errors="replace")).lstrip(), ""
            try:
                values, end = [], 0
                while True:  # a piece has several events if their keys are in an unusual order
                    value, end = _LENIENT.raw_decode(source, end)
                    values.append(value)
                    if not (comma := _NEXT_OBJECT.match(source, end)):
                        break
                    end = comma.end()
                rest = source[end:]
                events += _BATCH.decode(json.dumps(values))
            except (ValueError, msgspec.DecodeError):
                rest = rest or source
                self.damaged_events += 1
        return events, rest

    def _decoded(self, text: bytes) -> list[Event]:
        try:
            return _BATCH.decode(b"[" + text + b"]")
        except (msgspec.DecodeError, UnicodeDecodeError):
            return self._one_by_one(text)[0]

    def _last(self, text: bytes) -> list[Event]:
        events, rest = self._one_by_one(text)
        self.damaged_events -= not events  # the list is empty, or the file ends inside this event
        if ending := re.match(r"\s*,?\s*\](.*?)\}?\s*\Z", rest, re.DOTALL):
            self.is_cut_off = False
            self.metadata |= _members(ending[1])
        return events

    def _split(self, pending: bytearray) -> Iterator[list[Event]]:
        """Decodes and removes all but the last event, which may be incomplete."""
        cuts = [*_BETWEEN_EVENTS.finditer(pending, max(0, len(pending) - 20_000))]
        if cuts := cuts or [*_BETWEEN_EVENTS.finditer(pending)]:
            start, end = cuts[-1].span()
            yield self._decoded(bytes(pending[:start]))
            del pending[:end]

    def batches(self) -> Iterator[list[Event]]:
        pending = bytearray()
        with open_binary(self._path) as stream, contextlib.suppress(CutOffError):
            chunks = utf8_chunks(stream)
            header, first = _start_of_events(chunks) or (b"", b"")
            self.metadata = _members(header.decode(errors="replace").lstrip().removeprefix("{"))
            pending += first
            due = _BATCH_BYTES
            for chunk in chunks:
                pending += chunk
                if len(pending) >= due:
                    yield from self._split(pending)
                    due = 2 * len(pending) + _BATCH_BYTES
        yield from self._split(pending)
        yield self._last(bytes(pending))
