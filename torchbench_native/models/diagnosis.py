"""Turns a loader's error message into a cause and a next step."""

import contextlib
import logging
import re
from collections.abc import Iterator

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.models.files import COPY_AGAIN, ModelFile
from torchbench_native.models.torch_private.torch_modules import EXPORT_IMPORTS
from torchbench_native.redaction import redacted

_MISSING_OPERATOR = re.compile(
    r"(?:Unknown builtin op: |ops cannot be found: \[|Could not find schema for "
    r"|failed to resolve torch\.ops\.|Unknown type name '__torch__\.torch\.classes\."
    r"|Missing operator: \[\d+\] )(\w+)(?:::|\.)(\w+)"
)
_UNREGISTERED = re.compile(r"Deserializing ([\w.]+)\.(\w+) in pytree .{0,60}not registered")
# Matches the error codes and source locations that ONNX Runtime and OpenVINO put before a cause.
_SOURCE_PLACES = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |(Exception from|Check '.*' failed at) \S+:\d+:"
    r"|/onnxruntime_src/\S+:\d+ .*?\) (?=[A-Z\[])"
)
_NEWER = "Upgrade torch, or save the model again with this version."
_KNOWN = (
    (
        r"maximum supported version|model version must be|[Ss]chema version|archive version"
        r"|bytecode version|version number .* not",
        "was saved in a format version that torch {torch} does not read",
        _NEWER,
    ),
    (
        r"'(CUDA|MPS|XPU)' backend|on a CUDA device|NVIDIA driver|No CUDA GPUs|with CUDA enabled"
        r"|not linked with support for|CUDA driver|without ATen_cuda|Unsupported device key",
        "was saved for a device that this machine does not have",
        "Add --device cpu. A compiled package must be rebuilt for this machine's device.",
    ),
    (
        r"undefined symbol|dlopen|dlsym|GLIBCX?X?_",
        "was compiled for a different torch or system than this one (torch {torch})",
        "Compile it again here.",
    ),
    (
        r"No module named|Can't get attribute",
        "refers to Python code that cannot be imported",
        "Install it, or name its module with --import.",
    ),
    (
        r"can't allocate memory|Cannot allocate memory|out of memory|MemoryError",
        "needs more memory than is available, or has a corrupt size field",
        "Free some memory, or copy the file again.",
    ),
)


def gist(error: BaseException | str, limit: int = 300) -> str:
    """Reduces an error to one line. From a traceback it keeps the last line, the cause."""
    text = redacted(str(error)).partition("Exception raised from")[0].strip()
    if "Traceback of TorchScript" in text or "Traceback (most recent" in text:
        text = text.splitlines()[-1]
    text = " ".join(text.split()).rstrip(".")
    return text if len(text) <= limit else text[:limit] + " [...]"


def missing_operator(name: str, complaint: str, torch_version: str) -> UsageError | None:
    if (found := _MISSING_OPERATOR.search(complaint)) is None:
        return None
    space, operator = found.groups()
    cause = f"{name} needs the operator {space}::{operator}, which is not registered."
    if space in ("aten", "prim", "quantized", "prepacked", "xnnpack"):
        return UsageError(cause, f"This build of torch {torch_version} lacks it. {_NEWER}")
    return UsageError(cause, f"Add --import {space}, or --library FILE.so for your own build.")


def explain(file: ModelFile, complaint: str, torch_version: str) -> UsageError:
    if (library := file.format.library) != "torch":
        complaint = _SOURCE_PLACES.sub("", complaint)
        advice = f"It may be truncated, damaged, or too new for this release of {library}. "
        return UsageError(f"{file.name} cannot be loaded ({gist(complaint)}).", advice + COPY_AGAIN)
    if error := missing_operator(file.name, complaint, torch_version):
        return error
    if found := _UNREGISTERED.search(complaint):
        cause = f"{file.name} takes or returns a {found[2]}, and that type is not registered."
        return UsageError(cause, f"Add --import {found[1]}.")
    for pattern, cause, advice in _KNOWN:
        if re.search(pattern, complaint):
            told = cause.format(torch=torch_version)
            return UsageError(f"{file.name} {told} ({gist(complaint, 160)}).", advice)
    advice = (
        f"It may be truncated, damaged, or from a torch other than {torch_version}. {COPY_AGAIN}"
    )
    if file.has_right_checksums():
        advice = f"The file is intact. It may need a torch other than {torch_version}, or the "
        advice += "module that defines its types, which you can name with --import."
    return UsageError(f"{file.name} cannot be loaded ({gist(complaint)}).", advice)


@contextlib.contextmanager
def explained(file: ModelFile | None) -> Iterator[None]:
    """Context manager that turns a loader's failure into a UsageError about the file."""
    if file is None:
        yield
        return
    import torch

    # torch.export.load logs the real cause, then raises something else.
    logged: list[BaseException] = []

    def divert(record: logging.LogRecord) -> bool:
        carried = (*(record.exc_info or ()), *(record.args or ()))
        causes = [each for each in carried if isinstance(each, BaseException)]
        logged.extend(causes)
        return not causes

    def is_news(record: logging.LogRecord) -> bool:
        return "frombuffer" not in str(record.msg)  # torch 2.9 logs this for every empty tensor

    log, reader = map(logging.getLogger, ("torch.export", EXPORT_IMPORTS[0]))
    log.addFilter(divert)
    reader.addFilter(is_news)
    try:
        yield
    except BenchmarkError:
        raise
    except Exception as error:
        cause = logged[0] if logged else error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        complaint = str(cause) or type(cause).__name__
        raise explain(file, complaint, torch.__version__) from error
    finally:
        log.removeFilter(divert)
        reader.removeFilter(is_news)
