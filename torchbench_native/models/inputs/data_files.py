"""Reads the examples that --data names, and picks batches of them. It needs no torch."""

import functools
import itertools
import os
import random
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from torchbench_native.errors import UsageError
from torchbench_native.models.inputs import text_files
from torchbench_native.syntax.inputs import IMAGE_SUFFIXES
from torchbench_native.text import listed, storable

MOST_BATCHES, MOST_EXAMPLES = 16, 10_000
_KINDS = "Give lines of text, JSON, a folder of images or sounds, or an .npz file."
_SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz")
_UNREAD = (".csv", ".tsv", ".tab", ".psv", ".parquet", ".arrow", ".xlsx", ".npy", ".pt", ".pth")
Kind = Literal["text", "images", "sound", "arrays"]
Item = TypeVar("Item")
_FILES: dict[Kind, tuple[str, ...]] = {"images": IMAGE_SUFFIXES, "sound": _SOUND_SUFFIXES}


@dataclass(frozen=True)
class Examples:
    """The examples of --data. `items` holds texts, file paths, or "" for each row of arrays."""

    name: str
    path: str
    kind: Kind
    items: Sequence[str]
    pairs: Sequence[text_files.Texts] = ()  # set if each item is two texts joined together

    @property
    def files(self) -> Sequence[str]:
        """The files that the examples are read from."""
        return self.items if self.kind in _FILES else [self.path]

    def length_of(self, place: int) -> int:
        """A length to sort the examples by: characters of text, or bytes of a sound file."""
        item = self.items[place]
        return {"text": len, "sound": os.path.getsize}.get(self.kind, lambda _: 0)(item)

    def batches(self, size: int) -> list[list[int]]:
        """Returns batches of indices into `items`, spread evenly over the lengths, median first."""
        count = len(self.items)
        starts = [*range(0, max(1, count - size + 1), size)]
        starts.sort(key=lambda start: max(map(self.length_of, range(count)[start : start + size])))
        kept = min(len(starts), MOST_BATCHES)
        starts = [starts[int((index + 0.5) * len(starts) / kept)] for index in range(kept)]
        first = starts.pop(kept // 2)
        random.Random(0).shuffle(starts)  # so that stopping early favours no length
        return [[(start + row) % count for row in range(size)] for start in (first, *starts)]


def _files_in(folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Yields the files with these suffixes. Linked folders are followed, each only once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        for file in sorted(files):
            if file.lower().endswith(suffixes) and not file.startswith("."):
                yield os.path.join(parent, file)


def _of_folder(path: str, name: str) -> Examples:
    found = {kind: _first(_files_in(path, suffixes)) for kind, suffixes in _FILES.items()}
    if len(kinds := [kind for kind in found if found[kind]]) > 1:
        raise UsageError(f"{name} holds both images and sounds.", "Name a folder of one kind.")
    kind = kinds[0] if kinds else "images"
    return Examples(name, path, kind, found[kind])


def _refuse_unread(path: str, name: str) -> None:
    """Rejects unsupported files. A compressed table would otherwise be read as lines of text."""
    suffixes = [each for each in Path(path.lower()).suffixes if each not in _COMPRESSED]
    known = (*_UNREAD, ".npz", *IMAGE_SUFFIXES, *_SOUND_SUFFIXES)
    if suffixes and suffixes[-1] in known:
        kind = "".join(Path(path.lower()).suffixes).rpartition(suffixes[-1])[2]
        raise UsageError(
            f"{name} is a {suffixes[-1]}{kind} file, which --data does not read.", _KINDS
        )
    if not os.path.isfile(path):
        raise UsageError(f"{name} is of a kind that --data does not read.", _KINDS)


def _first(items: Iterator[Item]) -> list[Item]:
    return [*itertools.islice(items, MOST_EXAMPLES)]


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
        raise UsageError(
            f"The arrays of {name} have different numbers of rows: {told}.",
            "Give each array one row for each example.",
        )
    return max(counts.values(), default=0)


@functools.lru_cache(maxsize=8)
def _read(path: str, name: str, _version: object) -> Examples:
    if os.path.isdir(path):
        return _of_folder(path, name)
    for kind, suffixes in _FILES.items():
        if path.lower().endswith(suffixes):
            return Examples(name, path, kind, [path])
    if path.lower().endswith(".npz"):
        return Examples(name, path, "arrays", [""] * min(_rows(path, name), MOST_EXAMPLES))
    _refuse_unread(path, name)
    texts = _first(text_files.examples_in(path, name))
    pairs = [each for each in texts if len(each) > 1]
    return Examples(name, path, "text", [" ".join(each) for each in texts], pairs)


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
