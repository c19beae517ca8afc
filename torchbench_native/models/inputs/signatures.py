"""Makes values for the inputs that a file declares, and checks given values against them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.models.inputs.free_sizes import Declared, Sizes, batch_axis
from torchbench_native.syntax.inputs import Inputs, Tensor, dtype_named

if TYPE_CHECKING:
    from torchbench_native.models.inputs.input_values import Arguments

_USUAL_SAMPLE_RATE = 16_000


def _constant_for(declared: Declared, main_shape: Sequence[int], takes_past: bool) -> int | None:
    """Returns a constant for an input where a random value would be invalid or skip work."""
    name, is_float = declared.name.lower(), "float" in declared.dtype
    if name == "use_cache_branch":
        return int(takes_past)
    if name in ("sr", "sample_rate", "sampling_rate"):
        return _USUAL_SAMPLE_RATE
    # A factor such as a speech model's speed determines how much output it produces.
    is_factor = is_float and re.search(r"speed|scale|temperature", name) and len(declared.dims) <= 2
    if "mask" in name or is_factor:
        return 1
    if re.search(r"token_type|segment|beam_idx", name) and not is_float:
        return 0
    if re.search(r"(^|_)len(gth)?s?$|sizes?$|im_shape", name) and len(declared.dims) <= 2:
        return max(main_shape, default=1)
    return None


def inputs_for(
    signature: Sequence[Declared],
    name: str,
    batch_size: int | None,
    seq_len: int | None,
    config: Mapping[str, Any],
    given: Mapping[str, Sequence[int]],
) -> Inputs:
    """Builds the declared inputs that are not in `given`, to fit the shapes in `given`."""
    sizes = Sizes(signature, batch_size, seq_len, config, given)
    missing = [each for each in signature if each.name not in given]
    shown = ", ".join(map(str, signature))
    cause = f"No values can be made for the inputs of {name}: {shown}."
    refusal = NoInputsError(cause, "Give them with --input.")
    if any(each.is_sequence for each in missing):
        raise refusal
    try:
        shapes = sizes.shapes(signature) | dict(given)
        dtypes = {each.name: dtype_named(each.dtype) for each in missing}
    except (UsageError, KeyError):
        raise refusal from None
    if seq_len and not sizes.sets_length:
        raise UsageError(f"{name} has no length to set. It takes {shown}.", "Leave --seq-len out.")
    made: dict[str, Any] = {}
    for each in missing:
        constant = _constant_for(each, shapes[signature[0].name][1:], sizes.takes_past)
        bounds = None if constant is None else (constant, constant)
        dims = tuple((size,) for size in shapes[each.name])
        made[each.name] = Tensor(dims, dtypes[each.name], bounds)
    return Inputs((), made, given=True, from_text=True, is_batched=bool(batch_axis(signature)))


def batch_size_in(signature: Sequence[Declared], given: Arguments) -> int | None:
    """Returns the size of the declared batch axis, which for an RNN may be the second."""
    values = dict(zip((each.name for each in signature), given.args, strict=False)) | given.kwargs
    name, axis = batch_axis(signature) or ("", 0)
    shape = getattr(values.get(name), "shape", ())
    return int(shape[axis]) if len(shape) > max(axis, 1) else None


def _array(value: Any, declared: Declared) -> Any:
    """Converts a value to the declared array, or returns None if it does not fit.

    A float may be cast to another float type, but never to an integer.
    """
    import numpy
    import torch

    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    array = numpy.asarray(value, order="C")
    if declared.dtype not in numpy.sctypeDict:  # for example text, which the runtime checks itself
        return array
    fits = numpy.can_cast(array.dtype, declared.dtype, "same_kind") and declared.takes(array.shape)
    return array.astype(declared.dtype, copy=False) if fits else None


def _value(value: Any, declared: Declared) -> Any:
    if not declared.is_sequence:
        return _array(value, declared)
    if not isinstance(value, list | tuple):
        return None
    arrays = [_array(each, declared) for each in value]
    return None if any(each is None for each in arrays) else arrays


def arrays_for(signature: Sequence[Declared], given: Arguments, name: str) -> dict[str, Any]:
    """Returns the inputs as arrays by name, after checking them against the signature.

    The check is needed because OpenVINO accepts a missing input, or one of the wrong type.
    """
    names = [each.name for each in signature]
    values = dict(zip(names, given.args, strict=False)) | given.kwargs
    if len(given.args) + len(given.kwargs) == len(names) and values.keys() == set(names):
        arrays = {each.name: _value(values[each.name], each) for each in signature}
        if all(each is not None for each in arrays.values()):
            return arrays
    cause = f"{name} takes {', '.join(map(str, signature))}, and was given {given}."
    advice = "Give each of those inputs, in the dtype shown. Only a size shown as ? can vary."
    raise UsageError(cause, advice)
