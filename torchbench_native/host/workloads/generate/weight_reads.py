"""Observes which bytes of a model's weights its operators read."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from torchbench_native.host.counting import weights
from torchbench_native.host.counting.data_flow import memory_of
from torchbench_native.models import trees
from torchbench_native.models.torch_private import (
    compile_internals,
    dispatch_internals,
    jit_internals,
    tensor_internals,
)

# These operators read only the part of their first argument that they return.
_LOOKUPS = {"embedding", "index", "index_select", "gather", "take"}
_READS_NO_VALUES = re.compile(r".*_like|new_.*|sym_.*|is_.*|size|stride|numel|dim|_has_.*")
_READS_ONLY_FIRST = {"to", "type_as", "view_as", "expand_as", "reshape_as"}


def _stored(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Yields the plain tensors that store these tensors, looking inside quantised weights."""
    for tensor in tensors:
        inner = tensor_internals.inner_tensors(tensor)
        yield from _stored(inner) if inner else [tensor]


def _used_groups(arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Returns the matrices of a grouped product that received at least one row."""
    stack = next(each for each in arguments[:2] if each.dim() == 3)
    ends = next(each for each in trees.tensors(arguments[2:]) if each.dtype == torch.int32).tolist()
    return [stack[i] for i, end in enumerate(ends) if end > (ends[i - 1] if i else 0)]


class WeightReads:
    """Adds up the weight bytes read between calls of `take`, counting each part only once."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._weights = [*_stored(each.tensor for each in weights.held_by(module))]
        self._weights += (t for e in module.modules() for t in trees.tensor_attributes(e).values())
        self._sizes: dict[int, int] = {}  # by the id of the storage
        for tensor in self._weights:
            memory = memory_of(tensor)
            is_storage = isinstance(memory, torch.UntypedStorage)
            self._sizes[id(memory)] = memory.nbytes() if is_storage else tensor.nbytes  # type: ignore[attr-defined]
        self._read: defaultdict[int, dict[object, int]] = defaultdict(dict)
        self._packed: dict[int, int] = {}

    def _note(self, tensor: torch.Tensor, part: object, count: int) -> None:
        if (memory := id(memory_of(tensor))) in self._sizes:
            self._read[memory][part] = count

    def _see(self, name: str, arguments: Sequence[Any], output: Any) -> None:
        for packed in filter(jit_internals.is_packed, arguments):
            self._packed[hash(packed)] = sum(
                map(weights.stored_bytes, jit_internals.unpacked(packed))
            )
        results = [*_stored(trees.tensors(output))]
        # An expert that received no tokens.
        if results and not any(each.numel() for each in results):
            return
        inputs = trees.tensors(arguments[:1] if name in _READS_ONLY_FIRST else arguments)
        if name in _LOOKUPS and inputs and trees.is_dense(inputs[0]):
            self._note(inputs[0], object(), sum(each.nbytes for each in results))
            return
        if "grouped_mm" in name and {each.dim() for each in arguments[:2]} == {2, 3}:
            inputs = _used_groups(arguments)
        views = {id(memory_of(each)) for each in results}
        for tensor in _stored(inputs):
            if id(memory_of(tensor)) not in views:
                self._note(tensor, weights.identity(tensor), weights.stored_bytes(tensor))

    def _run(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        output = operator(*args, **kwargs)
        name = operator.__name__.partition(".")[0]
        if not _READS_NO_VALUES.fullmatch(name):
            self._see(name, [*args, *kwargs.values()], output)
        return output

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with (
            compile_internals.running_eagerly(),
            dispatch_internals.operators_handled_by(self._run),
        ):
            yield

    def take(self) -> int:
        parts = self._read.items()
        total = sum(min(self._sizes[memory], sum(read.values())) for memory, read in parts)
        total += sum(self._packed.values())
        self._read.clear()
        self._packed.clear()
        return total
