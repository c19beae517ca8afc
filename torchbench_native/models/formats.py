"""Tells model files apart by content. A loader given the wrong kind only calls it corrupt."""

from __future__ import annotations

import io
import json
import os
import pickletools
import re
import stat
import zipfile
from dataclasses import dataclass
from typing import IO

from torchbench_native.errors import UsageError
from torchbench_native.text import size, storable

COPY_AGAIN = "Copy or download it again, or save it again from the model."
_SAVE_AS = "Name a file saved with torch.export.save, a TorchScript module's save, or torch.save."
_LEGACY_SAVE = re.compile(rb"\x80.(\x95.{8})?\x8a\x0a\x6c\xfc", re.DOTALL)
_PICKLE_HEAD_BYTES = 1 << 20
_LARGEST_SAFETENSORS_HEADER = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class Format:
    title: str
    runtimes: tuple[str, ...]  # the first is the default; models/loaders.py has one row for each
    weights_only: bool = False
    mapped: bool = False  # the loader maps the file, and weights are read when first used


FORMATS = {
    "torchscript": Format("TorchScript", ("jit",)),
    "lite": Format("lite interpreter", ("lite", "jit")),
    "flatbuffer": Format("flatbuffer", ("lite", "jit"), mapped=True),
    "aotinductor": Format("AOTInductor", ("aoti",)),
    "export": Format("torch.export", ("export",)),
    "state_dict": Format("state dict or checkpoint", ("torch_load",), weights_only=True),
    "pickled_module": Format("pickled module", ("torch_load",)),
    "safetensors": Format("safetensors", ("safetensors",), weights_only=True, mapped=True),
    "executorch": Format("ExecuTorch", ("executorch",), mapped=True),
}

_UNPACK = "Unpack it and name the model file inside."
_NOT_TORCH = "Time it with its own runtime, or name the PyTorch model that it came from."
_FOREIGN = (
    (rb"(\xef\xbb\xbf)?version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`."),
    (rb"\s*<(!(?i:doctype)|(?i:html)|\?xml)", "a web page, saved by a failed download", COPY_AGAIN),
    (rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "a compressed archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"GGUF", "a GGUF model", _NOT_TORCH),
    (rb".{4}TFL3", "a TensorFlow Lite model", _NOT_TORCH),
    (rb"\x89HDF", "an HDF5 (Keras) file", _NOT_TORCH),
    (rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", _NOT_TORCH),
    (rb"\x93NUMPY", "a NumPy array", "Pass it with --input."),
    (rb"\x7fELF", "a shared library", "Pass custom operators with --library."),
    (rb"\x80[\x02-\x05]", "a plain pickle", _SAVE_AS),
)


def _is_module(pickle: bytes) -> bool:
    """A checkpoint starts as a container, even when it holds foreign objects further in."""
    try:
        for opcode, argument, _ in pickletools.genops(pickle):
            if opcode.name not in ("PROTO", "FRAME"):
                names_a_class = opcode.name in ("GLOBAL", "SHORT_BINUNICODE")
                own = not str(argument).startswith(("collections", "torch._utils"))
                return names_a_class and own and b"_parameters" in pickle
    except ValueError:
        pass
    return False


def _legacy_format(stream: IO[bytes]) -> str:
    stream.seek(0)
    # From a file, a damaged length would have that much memory allocated.
    stream = io.BytesIO(stream.read(_PICKLE_HEAD_BYTES))
    try:
        for _ in range(3):  # the magic number, the protocol and facts about the machine
            list(pickletools.genops(stream))
    except ValueError:
        return "state_dict"  # its loader will say what is wrong
    return "pickled_module" if _is_module(stream.read()) else "state_dict"


def members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By name, without the top folder, which torch names after the file."""
    return {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}


def _zip_format(stream: IO[bytes], name: str) -> str:
    try:
        archive = zipfile.ZipFile(stream)
        inside = members(archive)
        if any(re.fullmatch(r"data/aotinductor/[^/]+/.*\.so", path) for path in inside):
            return "aotinductor"
        if "archive_format" in inside and any(path.startswith("models/") for path in inside):
            return "export"
        if "bytecode.pkl" in inside:
            return "lite"
        if "constants.pkl" in inside:
            return "torchscript"
        if "data.pkl" in inside:
            head = archive.open(inside["data.pkl"]).read(_PICKLE_HEAD_BYTES)
            return "pickled_module" if _is_module(head) else "state_dict"
    except Exception as error:  # zipfile has a dozen ways to say that it is damaged
        raise UsageError(f"{name} is cut off or damaged ({error}).", COPY_AGAIN) from None
    if "serialized_exported_program.json" in archive.namelist():
        return "export"
    raise UsageError(f"{name} is a zip archive, but not one that torch saved.", _UNPACK)


def _check_safetensors(stream: IO[bytes], name: str, length: int, file_size: int) -> None:
    stream.seek(8)
    try:
        header = json.loads(stream.read(length))
        ends = [entry["data_offsets"][1] for key, entry in header.items() if key != "__metadata__"]
        expected = 8 + length + max(ends, default=0)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise UsageError(f"{name} has a cut-off or damaged header.", COPY_AGAIN) from None
    if file_size < expected:
        raise UsageError(f"{name} is cut off: {size(file_size)} of {size(expected)}.", COPY_AGAIN)


def _regular_size(path: str, name: str) -> int:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise UsageError(f"{name} is a folder.", "Name the model file inside it.")
    if not stat.S_ISREG(status.st_mode):
        raise UsageError(f"{name} is a pipe or a device.", "Save the model to a regular file.")
    if status.st_size == 0:
        raise UsageError(f"{name} is empty.", COPY_AGAIN)
    return status.st_size


def _detect(path: str, name: str) -> str:
    file_size = _regular_size(path, name)
    with open(path, "rb") as stream:
        head = stream.read(512)
        if head.startswith(b"PK"):
            return _zip_format(stream, name)
        if head[4:8] == b"PTMF":
            return "flatbuffer"
        if re.fullmatch(rb"ET\d\d", head[4:8]):
            return "executorch"
        if _LEGACY_SAVE.match(head):
            return _legacy_format(stream)
        length = int.from_bytes(head[:8], "little")
        if head[8:9] == b"{" and length <= _LARGEST_SAFETENSORS_HEADER:
            _check_safetensors(stream, name, length, file_size)
            return "safetensors"
    for magic, kind, advice in _FOREIGN:
        if re.match(magic, head, re.DOTALL):
            raise UsageError(f"{name} is {kind}, which this tool does not run.", advice)
    if name.endswith(".py"):
        raise UsageError(f"{name} is Python source.", f"Name what builds the model: {name}:NAME.")
    raise UsageError(f"{name} is not a model file, or its start is damaged.", _SAVE_AS)


def detect(path: str) -> str:
    """The key in FORMATS."""
    name = storable(path)
    try:
        return _detect(path, name)
    except UsageError:
        raise
    except FileNotFoundError:
        cause = "is a link to a missing file" if os.path.islink(path) else "does not exist"
        raise UsageError(f"{name} {cause}.", "Check the path, or try --demo.") from None
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{name} cannot be read ({getattr(error, 'strerror', error)}).",
            "Check the path and its permissions.",
        ) from None
