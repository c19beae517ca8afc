"""Tracks which tensors hold the model's data, to detect data-dependent control flow."""

import re
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from torchbench_native.models import trees

_TAKES_ONLY_A_SHAPE = re.compile(r"aten::(new_.*|.*_like)")


def memory_of(tensor: torch.Tensor) -> object:
    """Returns the tensor's storage, which identifies the memory that it shares with its views."""
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):  # sparse and oneDNN tensors have no storage
        return tensor


def selects_by_mask(name: str, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Returns the masks of an x[mask] operator, whose output size depends on their values."""
    indices = trees.tensors(arguments[1]) if name == "aten::index" else []
    return [each for each in indices if each.dtype in (torch.bool, torch.uint8)]


class DataFlow:
    """The set of tensors that hold data, as opposed to shapes or constants.

    Reading a tensor's value does not by itself make a model data-dependent, because traced models
    read every shape from a tensor.
    """

    def __init__(self) -> None:
        self._data: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._has_had_data = False

    @property
    def is_empty(self) -> bool:
        return not self._has_had_data

    def add(self, tensors: Iterable[torch.Tensor]) -> None:
        for memory in map(memory_of, tensors):
            self._data[id(memory)], self._has_had_data = memory, True

    def reaches(self, tensors: Iterable[torch.Tensor]) -> bool:
        return any(id(memory_of(tensor)) in self._data for tensor in tensors)

    def passes_through(self, name: str, inputs: Sequence[torch.Tensor]) -> bool:
        if name in ("aten::to", "aten::type_as", "aten::expand_as", "aten::view_as"):
            inputs = inputs[:1]
        return not _TAKES_ONLY_A_SHAPE.fullmatch(name) and self.reaches(inputs)
