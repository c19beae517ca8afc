"""The inputs that a file declares: values to fit them, and the check that given ones do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.syntax.inputs import Inputs, Tensor, dtype_named

if TYPE_CHECKING:
    from torchbench_native.models.input_values import Arguments

_USUAL_LENGTH = 128
_USUAL_IMAGE = (1, 3, 224, 224)


@dataclass(frozen=True)
class Declared:
    """One input of a file."""

    name: str
    dims: tuple[int | None, ...]  # None is any size
    dtype: str  # as NumPy names it

    def __str__(self) -> str:
        shape = "x".join("?" if size is None else str(size) for size in self.dims)
        return f"{self.name}={shape or '()'}:{self.dtype}"

    def takes(self, shape: Sequence[int]) -> bool:
        if not self.dims:  # a file need not say
            return True
        sizes = zip(self.dims, shape, strict=False)
        return len(shape) == len(self.dims) and all(own in (None, size) for own, size in sizes)


def _tensor(declared: Declared, seq_len: int | None) -> Tensor:
    is_image = len(declared.dims) == len(_USUAL_IMAGE) and "float" in declared.dtype
    usual = _USUAL_IMAGE if is_image else (1, *[seq_len or _USUAL_LENGTH] * len(declared.dims))
    sizes = [
        other if own is None else own for own, other in zip(declared.dims, usual, strict=False)
    ]
    bounds = (1, 1) if re.search("(?i)mask", declared.name) else None  # so all of it is worked on
    return Tensor(tuple((size,) for size in sizes), dtype_named(declared.dtype), bounds)


def inputs_for(signature: Sequence[Declared], seq_len: int | None, name: str) -> Inputs:
    try:
        tensors = {each.name: _tensor(each, seq_len) for each in signature}
    except UsageError:
        cause = f"No values can be made for the inputs of {name}: {', '.join(map(str, signature))}."
        raise NoInputsError(cause, "Give them with --input.") from None
    if seq_len and not any(None in each.dims[1:] and len(each.dims) < 4 for each in signature):
        cause = f"{name} has no length to set. It takes {', '.join(map(str, signature))}."
        raise UsageError(cause, "Leave --seq-len out.")
    return Inputs((), tensors, given=True, from_text=True)


def _array(value: Any, declared: Declared) -> Any:
    """None if it does not fit. A float may become another float, and never an integer."""
    import numpy
    import torch

    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    array = numpy.asarray(value, order="C")
    if declared.dtype not in numpy.sctypeDict:  # text, say, which the runtime checks
        return array
    fits = numpy.can_cast(array.dtype, declared.dtype, "same_kind") and declared.takes(array.shape)
    return array.astype(declared.dtype, copy=False) if fits else None


def arrays_for(signature: Sequence[Declared], given: Arguments, name: str) -> dict[str, Any]:
    """By name. OpenVINO itself would accept a missing input, or one of another type."""
    names = [each.name for each in signature]
    values = dict(zip(names, given.args, strict=False)) | given.kwargs
    if len(given.args) + len(given.kwargs) == len(names) and values.keys() == set(names):
        arrays = {each.name: _array(values[each.name], each) for each in signature}
        if all(each is not None for each in arrays.values()):
            return arrays
    cause = f"{name} takes {', '.join(map(str, signature))}, and was given {given}."
    advice = "Give each of those, of its dtype. Only a size shown as ? is free."
    raise UsageError(cause, advice)
