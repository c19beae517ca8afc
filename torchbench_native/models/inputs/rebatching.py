"""Implements --batch-size for every tensor whose first dimension matches the first tensor's."""

import dataclasses
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import trees
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.syntax.inputs import File, Inputs, Tensor, leaves


def resized(inputs: Inputs, size: int) -> Inputs:
    """Sets the batch size of input shapes.

    Every row then gets new values, because repeated rows would make lookups unrealistically fast.
    """
    nodes = list(leaves([inputs.args, inputs.kwargs]))
    shapes = [node for node in nodes if isinstance(node, Tensor) and node.dims]
    if not shapes or any(isinstance(node, File) for node in nodes):
        return inputs

    def resize(node: Any) -> Any:
        if isinstance(node, list | tuple):
            return type(node)(map(resize, node))
        if isinstance(node, dict):
            return {key: resize(child) for key, child in node.items()}
        if isinstance(node, Tensor) and node.dims[:1] == shapes[0].dims[:1]:
            return dataclasses.replace(node, dims=((size,), *node.dims[1:]))
        return node

    return dataclasses.replace(inputs, args=resize(inputs.args), kwargs=resize(inputs.kwargs))


def repeated(arguments: Arguments, size: int, name: str) -> Arguments:
    """Sets the batch size of existing tensors, by repeating or dropping rows."""
    first = next((t for t in trees.tensors(arguments) if not t.is_nested and t.dim()), None)
    if first is None or not len(first) or [*trees.batch_sizes_in(arguments)]:
        cause = f"The inputs of {name} ({arguments}) have no batch dimension."
        raise UsageError(cause, "Leave the batch size out.")

    def repeat(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_nested or tensor.shape[:1] != first.shape[:1] or len(tensor) == size:
            return tensor
        rows = tensor.detach()[torch.arange(size) % len(tensor)]
        for dimensions, layout in ((4, torch.channels_last), (5, torch.channels_last_3d)):
            if tensor.dim() == dimensions and tensor.is_contiguous(memory_format=layout):
                rows = rows if tensor.is_contiguous() else rows.contiguous(memory_format=layout)
        return rows.requires_grad_(tensor.requires_grad)

    return trees.map_tensors(repeat, arguments)
