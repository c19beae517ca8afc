"""Makes the values that an --input describes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import trees
from torchbench_native.models.inputs import input_files
from torchbench_native.syntax.inputs import BareInteger, File, Inputs, Tensor, leaves
from torchbench_native.system import available_bytes
from torchbench_native.text import size

# Measuring holds the original inputs, the copy that is fed, and that copy's replacement or cast.
_COPIES = 3


@dataclass
class Arguments:
    """The values of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __str__(self) -> str:
        parts = [trees.describe(value) for value in self.args]
        parts += [f"{name}={trees.describe(value, name)}" for name, value in self.kwargs.items()]
        return ", ".join(parts) or "none"


def torch_dtype(name: str | None) -> torch.dtype | None:
    return getattr(torch, name) if name else None


def _dtype(node: Tensor) -> torch.dtype:
    return torch_dtype(node.dtype) or torch.float32


def _check_fits(nodes: list[Any], turns: int) -> None:
    needed = sum(input_files.bytes_needed(node) for node in nodes if isinstance(node, File))
    for node in (node for node in nodes if isinstance(node, Tensor)):
        needed += sum(math.prod(node.shape(turn)) for turn in range(turns)) * _dtype(node).itemsize
    if _COPIES * needed > (available := available_bytes()):
        cause = f"The inputs take {size(needed)}. Measuring holds up to {_COPIES} copies, "
        cause += f"and {size(available)} of memory is available."
        raise UsageError(cause, "Use a smaller shape.")


def _random(node: Tensor, turn: int, generator: torch.Generator) -> torch.Tensor:
    dtype = _dtype(node)
    values = torch.empty(node.shape(turn), dtype=dtype, device="cpu")
    if dtype.is_floating_point or dtype.is_complex:
        if node.bounds is None:
            return values.normal_(generator=generator)
        return values.uniform_(*node.bounds, generator=generator)
    # 0 and 1 are valid in any mask and any embedding.
    low, high = node.bounds or ((0, 255) if dtype == torch.uint8 else (0, 1))
    limits = None if dtype == torch.bool else torch.iinfo(dtype)
    least, most = (limits.min, limits.max) if limits else (0, 1)
    if low != int(low) or high != int(high) or low < least or high > most:
        cause = f"The values {low:g}..{high:g} do not fit {node.dtype}."
        raise UsageError(cause, f"Give whole numbers from {least} to {most}.")
    return values.random_(int(low), int(high) + 1, generator=generator)


def _laid_out(tensor: torch.Tensor, node: Tensor) -> torch.Tensor:
    if not node.channels_last:
        return tensor
    if tensor.dim() not in (4, 5):
        raise UsageError("channels_last needs 4 or 5 dimensions.", "Leave it out for this input.")
    layout = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    return tensor.contiguous(memory_format=layout)


def _from_file(file: File) -> Any:
    def converted(tensor: torch.Tensor) -> torch.Tensor:
        options = file.options
        return _laid_out(tensor.to(_dtype(options)) if options.dtype else tensor, options)

    return trees.map_tensors(converted, input_files.read(file))


def _spread(stored: Any, parameters: Sequence[str]) -> Arguments:
    """Turns a file's contents into arguments. A tuple, or a dict by parameter, is a whole call."""
    if isinstance(stored, tuple):
        return Arguments(stored, {})
    if isinstance(stored, dict) and stored and set(stored) <= set(parameters):
        return Arguments((), stored)
    return Arguments((stored,), {})


def make_arguments(
    inputs: Inputs, seed: int, parameters: Sequence[str], needs_tensor: bool, allocates: bool = True
) -> list[Arguments]:
    """Returns one set of arguments for each step through the inputs' ranges of sizes."""
    nodes = list(leaves([inputs.args, inputs.kwargs]))
    turns, lengths = inputs.turns, {}
    if needs_tensor and not any(isinstance(node, Tensor | File) for node in nodes):
        lengths = {n: Tensor(((n.value,),)) for n in nodes if isinstance(n, BareInteger)}
    if allocates:
        _check_fits([*nodes, *lengths.values()], turns)
    files = {node: _from_file(node) for node in nodes if isinstance(node, File)}
    generator = torch.Generator().manual_seed(seed)

    def make(node: Any, turn: int) -> Any:
        if isinstance(node, list | tuple):
            return type(node)(make(child, turn) for child in node)
        if isinstance(node, dict):
            return {key: make(child, turn) for key, child in node.items()}
        if isinstance(node, BareInteger):
            return make(lengths[node], turn) if lengths else node.value
        if isinstance(node, Tensor):
            return _laid_out(_random(node, turn, generator), node)
        return files[node] if isinstance(node, File) else node

    made = []
    for turn in range(turns):
        call = Arguments((), {})
        for node in inputs.args:
            value = make(node, turn)
            part = _spread(value, parameters) if isinstance(node, File) else Arguments((value,), {})
            call = Arguments(call.args + part.args, call.kwargs | part.kwargs)
        call.kwargs |= make(inputs.kwargs, turn)
        made.append(call)
    return made
