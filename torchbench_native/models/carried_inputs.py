"""The inputs that a model file brings with it."""

from __future__ import annotations

import collections
import io
import os
import pickle
import zipfile
from typing import Any

import torch

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.models import torch_private
from torchbench_native.models.checkpoints import SavedObjectLoader
from torchbench_native.models.formats import members
from torchbench_native.models.input_syntax import Inputs, Tensor
from torchbench_native.models.loaders import explained
from torchbench_native.models.spec import ModelFile

_STORAGE_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
}
_SCRIPTED = ("torchscript", "lite", "flatbuffer")


def _traced_tensor(dtype: str, _offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    channels_last = len(shape) in (4, 5) and strides[1] == 1 and strides[-1] > 1
    return Tensor(tuple((n,) for n in shape), dtype, channels_last=channels_last)


class _TracedShapes(pickle.Unpickler):
    """A trace keeps its inputs' shapes and dtypes, but no values."""

    def find_class(self, module: str, name: str) -> Any:
        if name.startswith("_rebuild_tensor"):
            return _traced_tensor
        if module == torch_private.CONTAINER_TAGS:
            return lambda value, *_: value
        if name == "OrderedDict":
            return collections.OrderedDict
        return _STORAGE_DTYPES[name.removesuffix("Storage")]

    def persistent_load(self, identity: Any) -> Any:
        return identity[1]


def _member(file: ModelFile, name: str) -> bytes:
    if not file.is_zip:
        return b""
    with zipfile.ZipFile(file.path) as archive:
        entry = members(archive).get(name)
        return archive.read(entry) if entry else b""


def _traced(file: ModelFile) -> Inputs | None:
    if not (stored := _member(file, "traced_inputs.pkl")):
        return None
    try:
        shapes = _TracedShapes(io.BytesIO(stored)).load()["forward"]
    except (KeyError, pickle.UnpicklingError):  # an input of a kind that we cannot make
        return None
    return Inputs(tuple(shapes), given=True, from_text=True)


def bundled_inputs(runner: core.Runner, index: int | None, name: str) -> Inputs | None:
    bundled = runner.call_if_present("get_all_bundled_inputs") or []
    if index is not None and not 0 <= index < len(bundled):
        raise UsageError(
            f"{name} has {len(bundled)} bundled inputs, so none with the index {index}.",
            "Give a lower index, or use --input.",
        )
    return Inputs(tuple(bundled[index or 0]), given=True) if bundled else None


def example_inputs(program: torch.export.ExportedProgram) -> Inputs | None:
    if program.example_inputs is None:
        return None
    args, kwargs = program.example_inputs
    return Inputs(tuple(args), dict(kwargs), given=True)


def carried_by(file: ModelFile, runner: core.Runner | None) -> tuple[Inputs, str] | None:
    """The inputs and what they are. `runner` is this file's, if it is open already."""
    with explained(file):
        if file.format == "export" and (stored := _member(file, "data/sample_inputs/model.pt")):
            loader = SavedObjectLoader("cpu")
            args, kwargs = loader(io.BytesIO(stored))
            if not loader.used_placeholders:
                return Inputs(tuple(args), dict(kwargs), given=True), "example inputs"
        if file.format not in _SCRIPTED:
            return None
        if runner is None:
            runtime = "jit" if file.format == "torchscript" else "lite"
            flatbuffer = file.format == "flatbuffer"
            runner = core.open_runner(os.fsencode(file.path), runtime, "cpu", flatbuffer)
        if bundled := bundled_inputs(runner, None, file.name):
            return bundled, "first bundled input"
        traced = _traced(file)
        return (traced, "traced shapes, with random values") if traced else None
