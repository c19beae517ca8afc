"""A model's file, and the kind of file that it is."""

import contextlib
import os
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.text import storable

COPY_AGAIN = "Copy or download it again, or save it again from the model."
_READ_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class FileFormat:
    """The runtime that recognises it describes it."""

    name: str
    title: str
    runtimes: tuple[str, ...]  # that can open it; the first is the default
    weights_only: bool = False
    runs_code: bool = False  # so it needs --allow-pickle
    mapped: bool = False  # the loader maps the file, and weights are read when first used
    takes_device: bool = True  # some loaders take no notice of one
    form: str | None = None  # which form of `formats` it is, if others can be made from it
    library: str = "torch"  # that reads it
    quicker: str = "A faster disk would not help much."  # when most of a load is not I/O


@dataclass(frozen=True)
class ModelFile:
    """A model or a checkpoint on disk. `name` is the path as the user wrote it."""

    path: str
    name: str
    format: FileFormat
    size: int
    is_zip: bool
    shards: tuple["ModelFile", ...] = ()  # all its files, if there are several; `size` is theirs

    @property
    def parts(self) -> tuple["ModelFile", ...]:
        """The files that hold its contents."""
        return self.shards or (self,)

    @contextlib.contextmanager
    def plain_path(self) -> Iterator[str]:
        """A path for loaders that need UTF-8, or that go by the suffix."""
        misleads = self.path.endswith(".safetensors") and self.format.name != "safetensors"
        if storable(self.path) == self.path and not misleads:
            yield self.path
        else:
            with open(self.path, "rb") as stream:
                yield system.path_of_open(stream)

    def member(self, name: str) -> bytes:
        """Empty if it has none of that name."""
        if not self.is_zip:
            return b""
        with zipfile.ZipFile(self.path) as archive:
            entry = members(archive).get(name)
            return archive.read(entry) if entry else b""

    def has_right_checksums(self) -> bool:
        """False where it has none."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.testzip() is None
        except Exception:  # zipfile has a dozen ways to say that it is damaged
            return False

    def time_reading(self) -> int:
        """The limit for any loader: the nanoseconds that merely reading the bytes takes."""
        buffer = bytearray(_READ_BUFFER_BYTES)
        start = time.monotonic_ns()
        for part in self.parts:
            with open(part.path, "rb", buffering=0) as stream:
                while stream.readinto(buffer):
                    pass
        return time.monotonic_ns() - start


def with_weights(graph: ModelFile, paths: Sequence[str]) -> ModelFile:
    """A model whose graph names other files, beside it, that hold its weights."""
    parts = [graph]
    for path in paths:
        if not os.path.isfile(path):
            cause = f"{graph.name} keeps its weights in {storable(path)}, which is missing."
            raise UsageError(cause, "Copy that file too, under the same name.")
        parts.append(ModelFile(path, storable(path), graph.format, os.path.getsize(path), False))
    return replace(graph, size=sum(each.size for each in parts), shards=tuple(parts))


def members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By name, without the top folder, which torch names after the file."""
    return {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
