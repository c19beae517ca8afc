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
    """A kind of model file, as described by the runtime that recognises it."""

    name: str
    title: str
    runtimes: tuple[str, ...]  # the runtimes that can open it; the first is the default
    weights_only: bool = False
    runs_code: bool = False  # if so, it needs --allow-pickle
    mapped: bool = False  # the loader maps the file, and weights are read when first used
    takes_device: bool = True  # some loaders ignore the device
    form: str | None = None  # its form in `formats`, if other forms can be made from it
    library: str = "torch"  # the library that reads it
    quicker: str = "A faster disk would not help much."  # the advice when most of a load is not I/O


@dataclass(frozen=True)
class ModelFile:
    """A model or a checkpoint on disk. `name` is the path as the user wrote it."""

    path: str
    name: str
    format: FileFormat
    size: int
    is_zip: bool
    # All the files, if there are several; `size` is their total.
    shards: tuple["ModelFile", ...] = ()

    @property
    def parts(self) -> tuple["ModelFile", ...]:
        """The files that hold its contents."""
        return self.shards or (self,)

    @contextlib.contextmanager
    def plain_path(self) -> Iterator[str]:
        """Context manager that yields a path for loaders that need UTF-8, or go by the suffix."""
        misleads = self.path.endswith(".safetensors") and self.format.name != "safetensors"
        if storable(self.path) == self.path and not misleads:
            yield self.path
        else:
            with open(self.path, "rb") as stream:
                yield system.path_of_open(stream)

    def member(self, name: str) -> bytes:
        """Returns the contents of an archive member, or empty bytes if there is no such member."""
        if not self.is_zip:
            return b""
        with zipfile.ZipFile(self.path) as archive:
            entry = members(archive).get(name)
            return archive.read(entry) if entry else b""

    def has_right_checksums(self) -> bool:
        """Whether the file is a zip archive whose checksums are all correct."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.testzip() is None
        except Exception:  # zipfile raises many different errors for a damaged file
            return False

    def time_reading(self) -> int:
        """Times a plain read of the file, in nanoseconds. This is the lower bound for a load."""
        buffer = bytearray(_READ_BUFFER_BYTES)
        start = time.monotonic_ns()
        for part in self.parts:
            with open(part.path, "rb", buffering=0) as stream:
                while stream.readinto(buffer):
                    pass
        return time.monotonic_ns() - start


def with_weights(graph: ModelFile, paths: Sequence[str]) -> ModelFile:
    """Returns the model file together with the external files that hold its weights."""
    parts = [graph]
    for path in paths:
        if not os.path.isfile(path):
            cause = f"{graph.name} keeps its weights in {storable(path)}, which is missing."
            raise UsageError(cause, "Copy that file too, under the same name.")
        parts.append(ModelFile(path, storable(path), graph.format, os.path.getsize(path), False))
    return replace(graph, size=sum(each.size for each in parts), shards=tuple(parts))


def members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Returns the members by name, without the top folder, which torch names after the file."""
    return {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
