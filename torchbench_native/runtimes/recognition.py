"""Recognises model files by content. A loader would just call the wrong kind of file corrupt."""

import os
import re
import stat
import zipfile

from torchbench_native.errors import UsageError
from torchbench_native.models.files import COPY_AGAIN, FileFormat, ModelFile, members, with_weights
from torchbench_native.runtimes.interface import UnknownFile
from torchbench_native.runtimes.registry import RUNTIMES, runtime_named
from torchbench_native.text import storable

_SAVE_AS = "Name a file saved with torch.export.save, a TorchScript module's save, or torch.save."
_UNPACK = "Unpack it and name the model file inside."
_NOT_TORCH = "Time it with its own runtime, or name the PyTorch model that it came from."
_JSON = "For a config.json, name its folder. Give an index of shards with --checkpoint."
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_SUFFIXES = (
    *(".pt", ".pt2", ".pth", ".ptl", ".pte", ".ff", ".bin", ".safetensors", ".json"),
    *(".onnx", ".xml"),
)
_FOREIGN = (
    (rb"(\xef\xbb\xbf)?version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`."),
    (rb"\s*<(!(?i:doctype)|(?i:html)|\?xml)", "a web page, saved by a failed download", COPY_AGAIN),
    (rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "a compressed archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"GGUF", "a GGUF model", _NOT_TORCH),
    (rb".{4}TFL3", "a TensorFlow Lite model", _NOT_TORCH),
    (rb"\x89HDF", "an HDF5 (Keras) file", _NOT_TORCH),
    (rb"\x93NUMPY", "a NumPy array", "Pass it with --input."),
    (rb"\x7fELF", "a shared library", "Pass custom operators with --library."),
    (rb"\x80[\x02-\x05]", "a plain pickle", _SAVE_AS),
    (rb"(\xef\xbb\xbf)?\s*\{\s*\"", "JSON", _JSON),
)


def _regular_size(path: str, name: str) -> int:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        advice = "Name the model file inside it. Give a folder of weights with --checkpoint."
        raise UsageError(f"{name} is a folder, with no config.json.", advice)
    if not stat.S_ISREG(status.st_mode):
        raise UsageError(f"{name} is a pipe or a device.", "Save the model to a regular file.")
    if status.st_size == 0:
        raise UsageError(f"{name} is empty.", COPY_AGAIN)
    return status.st_size


def _ask_runtimes(file: UnknownFile) -> FileFormat | None:
    return next(filter(None, (each.recognise(file) for each in reversed(RUNTIMES))), None)


def _archive_format(file: UnknownFile) -> FileFormat:
    try:
        file.archive = zipfile.ZipFile(file.stream)
        file.members = members(file.archive)
        found = _ask_runtimes(file)
    except Exception as error:  # zipfile raises many different errors for a damaged file
        raise UsageError(f"{file.name} is truncated or damaged ({error}).", COPY_AGAIN) from None
    if found is None:
        raise UsageError(f"{file.name} is a zip archive, but not one that torch saved.", _UNPACK)
    return found


def _not_a_model(name: str, head: bytes) -> UsageError:
    for magic, kind, advice in _FOREIGN:
        if re.match(magic, head, re.DOTALL):
            return UsageError(f"{name} is {kind}, which this tool does not run.", advice)
    if name.endswith((".onnx.data", ".onnx_data")) or os.path.isfile(f"{name[:-4]}.xml"):
        return UsageError(f"{name} holds only weights.", "Name the .onnx or .xml file beside it.")
    if name.endswith((".onnx", ".xml")):
        return UsageError(f"{name} is not a model file, or its start is damaged.", COPY_AGAIN)
    if name.endswith(".py"):
        return UsageError(
            f"{name} is Python source.",
            f"To measure it as a script, end the command with `-- python {name}`. Or name the "
            f"function or class that builds the model: {name}:NAME.",
        )
    return UsageError(f"{name} is not a model file, or its start is damaged.", _SAVE_AS)


def _recognise(path: str, name: str) -> tuple[FileFormat, int, bool]:
    size = _regular_size(path, name)
    with open(path, "rb") as stream:
        file = UnknownFile(name, size, stream, stream.read(512), None, ())
        # Another format's first field may happen to spell PK, so zip is tried only after the other
        # formats.
        if found := _ask_runtimes(file):
            return found, size, False
        if file.head.startswith(b"PK"):
            return _archive_format(file), size, True
    raise _not_a_model(name, file.head)


def _where_else(name: str) -> str:
    if not name.endswith(_MODEL_SUFFIXES):
        if _HUB_NAME.fullmatch(name):
            return f"Check the path. For a model on the Hugging Face Hub, write hf://{name}."
        if re.fullmatch(r"[a-z]\w*", name):
            return f"Check the path, or write timm://{name} or torchvision://{name}."
    if "://" in name:
        return "A model's name starts with hf://, timm:// or torchvision://."
    return "Check the path, or try --demo."


def model_file(written: str | os.PathLike[str]) -> ModelFile:
    name = storable(path := os.path.expanduser(written))
    try:
        file = ModelFile(os.path.abspath(path), storable(written), *_recognise(path, name))
        runtime = runtime_named(file.format.runtimes[0])
        weights = runtime.weight_files(file) if runtime else []
        return with_weights(file, weights) if weights else file
    except UsageError:
        raise
    except FileNotFoundError:
        cause = "is a link to a missing file" if os.path.islink(path) else "does not exist"
        raise UsageError(f"{name} {cause}.", _where_else(name)) from None
    except (OSError, ValueError) as error:
        cause = f"{name} cannot be read ({getattr(error, 'strerror', error)})."
        raise UsageError(cause, "Check the path and its permissions.") from None
