"""Reads the example inputs that are stored in a TorchScript, lite or flatbuffer file."""

import collections
import io
import pickle
from typing import Any

from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.models.files import ModelFile
from torchbench_native.models.torch_private import archive_internals
from torchbench_native.syntax.inputs import Inputs, Tensor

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


def _traced_tensor(dtype: str, _offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    channels_last = len(shape) in (4, 5) and strides[1] == 1 and strides[-1] > 1
    return Tensor(tuple((n,) for n in shape), dtype, channels_last=channels_last)


class _TracedShapes(pickle.Unpickler):
    """Reads the shapes and dtypes of a trace's inputs. A trace does not store their values."""

    def find_class(self, module: str, name: str) -> Any:
        if name.startswith("_rebuild_tensor"):
            return _traced_tensor
        if module == archive_internals.CONTAINER_TAGS:
            return lambda value, *_: value
        if name == "OrderedDict":
            return collections.OrderedDict
        return _STORAGE_DTYPES[name.removesuffix("Storage")]

    def persistent_load(self, identity: Any) -> Any:
        return identity[1]


def traced_inputs(file: ModelFile) -> Inputs | None:
    if not (stored := file.member("traced_inputs.pkl")):
        return None
    try:
        shapes = _TracedShapes(io.BytesIO(stored)).load()["forward"]
    except (KeyError, pickle.UnpicklingError):  # an input of a kind that we cannot make
        return None
    return Inputs(tuple(shapes), given=True, from_text=True)


def bundled_inputs(runner: core.Runner, index: int | None, name: str) -> Inputs | None:
    bundled = runner.call_if_present("get_all_bundled_inputs") or []
    if index is not None and not 0 <= index < len(bundled):
        cause = (
            f"{name} has {len(bundled)} bundled inputs, so there is none with the index {index}."
        )
        raise UsageError(cause, "Give a lower index, or use --input.")
    return Inputs(tuple(bundled[index or 0]), given=True) if bundled else None
