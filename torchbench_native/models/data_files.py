"""Reads the examples that --data names, and picks batches of them. It needs no torch."""

import functools
import itertools
import json
import os
import random
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torchbench_native.errors import UsageError
from torchbench_native.results.streams import CutOffError, open_binary, utf8_chunks
from torchbench_native.syntax.inputs import IMAGE_SUFFIXES
from torchbench_native.text import listed, storable

MOST_BATCHES, MOST_EXAMPLES = 16, 10_000
_MOST_TEXT_BYTES = 1 << 26
_TEXT_KEYS = ("text", "prompt", "sentence", "content")
_ID = re.compile(r"(?i)(^|_)(u?u?id|label|url|path|file_?name)$")
_KINDS = "Give lines of text, a .jsonl file, a folder of images or an .npz file."
_OTHER_SUFFIXES = (".csv", ".tsv", ".parquet", ".npy", ".pt", ".pth", ".wav", ".flac", ".mp3")


@dataclass(frozen=True)
class Examples:
    """`items` has the texts, the images' paths, or an empty text for each row of the arrays."""

    name: str
    path: str
    kind: Literal["text", "images", "arrays"]
    items: Sequence[str]

    def batches(self, size: int) -> list[list[int]]:
        """Of places in `items`. They are spread evenly over the lengths, with the median first."""
        count = len(self.items)
        starts = [*range(0, max(1, count - size + 1), size)]
        if self.kind == "text":
            starts.sort(key=lambda start: max(map(len, self.items[start : start + size])))
        kept = min(len(starts), MOST_BATCHES)
        starts = [starts[int((index + 0.5) * len(starts) / kept)] for index in range(kept)]
        first = starts.pop(kept // 2)
        random.Random(0).shuffle(starts)  # so that stopping early favours no length
        return [[(start + row) % count for row in range(size)] for start in (first, *starts)]


def _lines(path: str, name: str) -> list[str]:
    content = bytearray()
    try:
        with open_binary(path) as stream:
            for chunk in utf8_chunks(stream):
                content += chunk
                if len(content) > _MOST_TEXT_BYTES:
                    del content[content.rfind(b"\n") + 1 :]
                    break
        return [line.decode().strip("\x1a") for line in content.splitlines()]
    except (UnicodeDecodeError, CutOffError) as error:
        raise UsageError(f"{name} is not UTF-8 text ({error}).", _KINDS) from None


def _text_in(line: str, place: str) -> str:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{place} is not JSON ({error}).", "Write one record a line.") from None
    fields = record if isinstance(record, dict) else {"text": record}
    if isinstance(turns := fields.get("messages"), list):  # of a chat
        said = [each.get("content") for each in turns if isinstance(each, dict)]
        fields = {
            "text": "\n".join(each for each in said if isinstance(each, str)) or None
        } | fields
    for key in _TEXT_KEYS:
        if isinstance(text := fields.get(key), str):
            return text
    # Under another name it must be the one thing there, besides numbers and identifiers.
    rest = [k for k, v in fields.items() if isinstance(v, str | list | dict) and not _ID.search(k)]
    if len(rest) == 1 and isinstance(text := fields[rest[0]], str):
        return text
    held = f"several fields that may be the text: {listed(rest)}" if rest[1:] else "no text"
    raise UsageError(f"{place} has {held}.", 'Put the one to use under "text".')


def _texts(path: str, name: str) -> Iterator[str]:
    is_json = not {".jsonl", ".ndjson", ".json"}.isdisjoint(Path(path.lower()).suffixes)
    for number, line in enumerate(_lines(path, name), start=1):
        if line.strip():
            text = _text_in(line, f"Line {number} of {name}") if is_json else line
            if text := text.strip():
                yield text


def _images(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        for file in sorted(files):
            if file.lower().endswith(IMAGE_SUFFIXES) and not file.startswith("."):
                yield os.path.join(parent, file)


def _rows(path: str, name: str) -> int:
    import numpy

    try:
        with numpy.load(path, allow_pickle=False) as stored:
            counts = {key: len(stored[key]) for key in stored.files}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        advice = "Save numeric arrays with numpy.savez, with a row for each example."
        raise UsageError(f"{name} cannot be read ({error}).", advice) from None
    if len(set(counts.values())) > 1:
        told = listed([f"{key} has {count}" for key, count in counts.items()])
        raise UsageError(f"The arrays of {name} differ in their rows: {told}.", "Make them equal.")
    return max(counts.values(), default=0)


@functools.lru_cache(maxsize=8)
def _read(path: str, name: str, _version: object) -> Examples:
    def first(items: Iterator[str]) -> list[str]:
        return [*itertools.islice(items, MOST_EXAMPLES)]

    if os.path.isdir(path):
        return Examples(name, path, "images", first(_images(path)))
    if path.lower().endswith(IMAGE_SUFFIXES):
        return Examples(name, path, "images", [path])
    if path.lower().endswith(".npz"):
        return Examples(name, path, "arrays", [""] * min(_rows(path, name), MOST_EXAMPLES))
    if path.lower().endswith(_OTHER_SUFFIXES) or not os.path.isfile(path):
        raise UsageError(f"{name} is of a kind that --data does not read.", _KINDS)
    return Examples(name, path, "text", first(_texts(path, name)))


def read(written: str, folder: str | None = None) -> Examples:
    name = storable(written)
    path = os.path.abspath(os.path.join(folder or "", os.path.expanduser(written)))
    try:
        status = os.stat(path)
        examples = _read(path, name, (status.st_ino, status.st_size, status.st_mtime_ns))
    except OSError as error:
        cause = f"The data {name} cannot be read ({error.strerror})."
        raise UsageError(cause, "Check the path.") from None
    if not examples.items:
        raise UsageError(f"{name} holds no examples.", _KINDS)
    return examples
