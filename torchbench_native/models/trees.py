"""Walks the nested values that models take and return."""

import contextlib
import copy
import dataclasses
import enum
import functools
import sys
import types
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import torch

from torchbench_native.redaction import shown_value
from torchbench_native.text import shape_text

Tree = TypeVar("Tree")
_MAPPINGS = (dict, UserDict)  # a tokeniser's output is a UserDict
SCALARS = frozenset((bool, int, float, str, type(None)))


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_plain_object(value: object) -> bool:
    """Whether a value is an instance of a class that we know nothing about, such as a KV cache."""
    known = isinstance(value, torch.Tensor | enum.Enum | types.ModuleType) or callable(value)
    has_state = hasattr(value, "__dict__") or bool(getattr(value, "__slots__", ()))
    return not known and has_state and children(value) is None


def attributes(value: object) -> dict[str, Any]:
    """Returns the attributes of a plain object, including its slots."""
    slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
    names = (name for name in slots if not name.startswith("__") and hasattr(value, name))
    return {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})


def tensors_within(value: Any, depth: int = 4) -> Iterator[torch.Tensor]:
    """Yields a value's tensors, including those inside plain objects such as a cache's layers."""
    for leaf in leaves(value):
        if isinstance(leaf, torch.Tensor):
            yield leaf
        elif depth and is_plain_object(leaf):
            yield from tensors_within(attributes(leaf), depth - 1)


def batch_sizes_in(value: Any) -> Iterator[torch.Tensor]:
    """Yields the `batch_sizes` tensors of packed sequences, which must stay on the CPU."""
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        yield value.batch_sizes
    for child in (children(value) or {}).values():
        if type(child) not in SCALARS:
            yield from batch_sizes_in(child)


def children(value: Any) -> dict[Any, Any] | None:
    """Returns a container's items by key or index, or None for a leaf."""
    if isinstance(value, _MAPPINGS):
        return dict(value.items())
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return dict(enumerate(value))
    if _is_record(value):
        fields = dataclasses.fields(value)
        return {
            field.name: getattr(value, field.name) for field in fields if hasattr(value, field.name)
        }
    return None


def leaves(value: Any) -> Iterator[Any]:
    if (inside := children(value)) is None:
        yield value
    else:
        for child in inside.values():
            yield from leaves(child)


def structure(value: Any) -> Any:
    inside = children(value)
    return None if inside is None else {key: structure(child) for key, child in inside.items()}


def in_order_of(template: Any, value: Any) -> list[Any]:
    """The leaves of `value`, in the order of `template`, which has the same structure."""
    if (inside := children(template)) is None:
        return [value]
    given = children(value) or {}
    return [leaf for key, child in inside.items() for leaf in in_order_of(child, given[key])]


def tensors(value: Any) -> list[torch.Tensor]:
    # Fast path for operator arguments, of which a count sees thousands.
    if type(value) in (tuple, list):
        found = []
        for each in value:
            if type(each) is torch.Tensor:
                found.append(each)
            elif type(each) not in SCALARS:
                found += tensors(each)
        return found
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def tensor_attributes(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Returns a module's tensor attributes that are neither parameters nor buffers."""
    return {name: value for name, value in vars(module).items() if _is_tensor_type(type(value))}  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)  # isinstance is slow for Tensor, and a model has thousands
def _is_tensor_type(kind: type) -> bool:
    return issubclass(kind, torch.Tensor)


def has_mutable_parts(value: Any) -> bool:
    """Whether a model could change a value in a way that watching its tensors would miss."""
    if isinstance(value, tuple):
        return any(map(has_mutable_parts, value))
    return is_array(value) or is_plain_object(value) or children(value) is not None


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Maps a function over the leaves, keeping container types. Long scalar lists are skipped."""
    if type(value) is list and len(value) > 64 and set(map(type, value)) <= {int, float, str}:
        return value.copy()
    if (inside := children(value)) is None:
        return function(value)
    mapped = {key: map_leaves(function, child) for key, child in inside.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(mapped.values())
    rebuilt = copy.copy(value)
    for key, child in mapped.items():
        if isinstance(value, (list, *_MAPPINGS)):
            rebuilt[key] = child
        else:
            object.__setattr__(rebuilt, key, child)
    return rebuilt


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Tree) -> Tree:
    """Maps a function over the tensors in a value.

    A tensor that appears twice is mapped to one tensor, because attention has a faster path for
    that.
    """
    done: dict[int, Any] = {}

    def once(leaf: Any) -> Any:
        if id(leaf) not in done and isinstance(leaf, torch.Tensor):
            done[id(leaf)] = function(leaf)
        return done.get(id(leaf), leaf)

    return cast(Tree, map_leaves(once, value))


def distinct_tensors(value: Any) -> list[torch.Tensor]:
    """Returns each tensor once, in the order in which map_tensors visits them."""
    return list({id(each): each for each in tensors(value)}.values())


def with_tensors(template: Tree, replacements: Iterable[torch.Tensor]) -> Tree:
    """Returns the template with its distinct tensors replaced, in order."""
    given = iter(replacements)
    return map_tensors(lambda _: next(given), template)


def is_dense(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return plain and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)


def _clone(tensor: torch.Tensor) -> torch.Tensor:
    """Clones a tensor with its strides, which affect speed. clone() makes a slice contiguous."""
    source = tensor.detach()
    if is_dense(source) and source.numel():
        steps = zip(source.shape, source.stride(), strict=True)
        span = 1 + sum((n - 1) * step for n, step in steps)
        twin = source.as_strided((span,), (1,)).clone().as_strided(source.shape, source.stride())
    else:
        twin = source.clone()
    return twin.detach().requires_grad_(tensor.requires_grad)


def map_within_objects(function: Callable[[torch.Tensor], torch.Tensor], value: Tree) -> Tree:
    """Copies each plain object in a value, mapping a function over the tensors inside it.

    deepcopy alone would reject tensors that were computed with autograd.
    """

    def copied(leaf: Any) -> Any:
        if is_plain_object(leaf):
            mapped = {id(each): function(each) for each in tensors_within(leaf)}
            with contextlib.suppress(Exception):  # a file or a lock cannot be copied
                return copy.deepcopy(leaf, mapped)
        return leaf

    return cast(Tree, map_leaves(copied, value))


def private_copy(value: Any) -> Any:
    with torch.inference_mode(False):
        copied = map_within_objects(_clone, map_tensors(_clone, value))
        return map_leaves(lambda leaf: leaf.copy("K") if is_array(leaf) else leaf, copied)


def describe(value: Any, name: object = None) -> str:
    """Describes a value in --input syntax where possible. `name` is used to hide secrets."""
    if isinstance(value, torch.Tensor) or is_array(value):
        if getattr(value, "is_nested", False):
            return "nested tensor"
        shape = shape_text(value.shape)
        return f"{shape}:{str(value.dtype).removeprefix('torch.')}"
    if (inside := children(value)) is None:
        plain = value is None or isinstance(value, int | float | str)
        return shown_value(name, value)[:40] if plain else type(value).__name__
    listed = isinstance(value, list | tuple)
    parts = [
        describe(inside[key], name) if listed else f"{key}: {describe(inside[key], key)}"
        for key in list(inside)[:8]
    ]
    text = ", ".join([*parts, "..."] if len(inside) > 8 else parts)
    if isinstance(value, tuple):
        return f"({text})"
    return f"[{text}]" if listed else f"{{{text}}}"
