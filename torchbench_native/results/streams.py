"""Opens text in any common encoding or compression, and streams it as whole UTF-8 lines."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from torchbench_native.errors import UsageError
from torchbench_native.text import storable

PIECE_BYTES = 1 << 16
LONGEST_LINE_BYTES = 1 << 24

_COMPRESSED: tuple[tuple[bytes, Callable[[Any], Any]], ...] = (
    (rb"\x1f\x8b\x08", gzip.open),
    (rb"BZh[1-9]1AY", bz2.open),
    (rb"\xfd7zXZ\x00", lzma.open),
)
# Colour and cursor codes, and the title-setting kind that ends in a bell.
_TERMINAL_CODES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07|[()][0-B])")


class CutOffError(Exception):
    """A compressed stream is damaged or ends early. All that came before it was delivered."""


@contextlib.contextmanager
def open_binary(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    name = storable(path)
    try:
        stream = open(os.path.expanduser(path), "rb")  # noqa: SIM115
    except FileNotFoundError:
        raise UsageError(f"{name} does not exist.", "Check the path.") from None
    except IsADirectoryError:
        raise UsageError(f"{name} is a folder.", "Name a file inside it.") from None
    except (OSError, ValueError) as error:
        cause = f"{name} cannot be read ({getattr(error, 'strerror', error)})."
        raise UsageError(cause, "Check the path and its permissions.") from None
    with stream:
        yield stream


class _Replay(io.RawIOBase):
    """Puts back the bytes that were read to identify a stream, which may be a pipe."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = head, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        data = data or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _decompressed(stream: IO[bytes]) -> Iterator[bytes]:
    head = stream.read(8)
    for magic, opener in _COMPRESSED:
        if re.match(magic, head):
            inner = opener(io.BufferedReader(_Replay(head, stream)))
            try:
                yield from iter(lambda: inner.read1(PIECE_BYTES), b"")  # noqa: B023
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                raise CutOffError(str(error)) from error
            return
    yield head + stream.read(PIECE_BYTES)
    yield from iter(lambda: stream.read(PIECE_BYTES), b"")


def _wide_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark names, unless that is UTF-8."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return None


def utf8_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    chunks = _decompressed(stream)
    first = next(chunks, b"")
    encoding = _wide_encoding(first)
    if encoding is None:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    yield decoder.decode(first).encode()
    for chunk in chunks:
        yield decoder.decode(chunk).encode()


def chunks_of_lines(lines: Iterable[str | bytes]) -> Iterator[bytes]:
    gathered, length = [], 0
    for line in lines:
        if not isinstance(line, str | bytes):
            cause = f"A log's lines must be text, not {type(line).__name__}."
            raise UsageError(cause, "Pass a path, an open file, or lines as str or bytes.")
        data = line.encode("utf-8", "replace") if isinstance(line, str) else line
        gathered.append(data if data.endswith(b"\n") else data + b"\n")
        length += len(data)
        if length >= PIECE_BYTES:
            yield b"".join(gathered)
            gathered, length = [], 0
    yield b"".join(gathered)


def _plain(piece: bytes) -> bytes:
    # Serial consoles and interrupted writes leave NULs in a log.
    if b"\0" in piece:
        piece = piece.replace(b"\0", b"")
    return _TERMINAL_CODES.sub(b"", piece) if b"\x1b" in piece else piece


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Pieces that end where a line does, without terminal codes."""
    pending = bytearray()
    try:
        for chunk in chunks:
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
            if end or len(pending) > LONGEST_LINE_BYTES:
                yield _plain(bytes(pending) + chunk[:end])
                pending.clear()
            pending += chunk[end:]
    except CutOffError:
        yield _plain(bytes(pending))
        raise
    yield _plain(bytes(pending))
