"""Finds the state dict in a checkpoint by what fits the model, under any key and at any depth."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.text import listed

# Where several fit, the first of these is the model, and the others are averages or teachers.
_USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "module", "net")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")
_DEEPEST, _MOST_PREFIXES = 12, 16


@dataclass
class Found:
    """One way to read a state dict out of a checkpoint."""

    path: tuple[str, ...]  # of the keys that lead to it
    prefix: str  # which chose some of the keys there, and was stripped from them
    tensors: dict[str, Any]

    @property
    def key(self) -> str:
        return ".".join(filter(None, [*self.path, self.prefix.rstrip(".")]))

    @property
    def place(self) -> str:
        return f"under the key {self.key!r}" if self.key else "at the top"

    @property
    def is_usual(self) -> bool:
        return not self.prefix and set(self.path) <= set(_USUAL_KEYS)

    def fit(self, wanted: Mapping[str, Any]) -> tuple[int, int]:
        """How many of the model's keys it has in the right shape, and in any shape."""
        shared = self.tensors.keys() & wanted.keys()
        return sum(_same_shape(self.tensors[key], wanted[key]) for key in shared), len(shared)


def _same_shape(ours: Any, theirs: Any) -> bool:
    is_lazy = torch.nn.parameter.is_lazy(theirs)
    return is_lazy or getattr(ours, "shape", None) == getattr(theirs, "shape", None)


def _tables(
    value: Any, path: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """Every dict that holds a tensor."""
    if not isinstance(value, Mapping | list | tuple | torch.nn.Module) or id(value) in seen:
        return
    seen.add(id(value))
    inside = value.state_dict() if isinstance(value, torch.nn.Module) else value
    if isinstance(inside, Mapping):
        if "_modules" in inside:  # what stands in for a pickled module
            return
        if any(isinstance(each, torch.Tensor) for each in inside.values()):
            yield path, {str(key): each for key, each in inside.items()}
    if len(path) < _DEEPEST:
        for key, child in inside.items() if isinstance(inside, Mapping) else enumerate(inside):
            yield from _tables(child, (*path, str(key)), seen)


def _wrapper_of(state: dict[str, Any]) -> str | None:
    """A usual prefix, or one that every key has, as under a Lightning module's attribute."""
    firsts = {"".join(key.partition(".")[:2]) for key in state}
    shared = [first for first in firsts if len(firsts) == 1 and first.endswith(".")]
    return next((prefix for prefix in (*_WRAPPER_PREFIXES, *shared) if prefix in firsts), None)


def _unwrapped(state: dict[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Strips the prefixes that wrappers add, as far as that makes more keys match."""
    forms = [state]
    while prefix := _wrapper_of(forms[-1]):
        forms.append({key.removeprefix(prefix): value for key, value in forms[-1].items()})
    return max(forms, key=lambda form: len(wanted.keys() & form.keys()))


def _readings(
    path: tuple[str, ...], table: dict[str, Any], wanted: Mapping[str, Any]
) -> Iterator[Found]:
    """The whole table, and each part of it that a prefix marks, as `ema.` does."""
    yield (whole := Found(path, "", _unwrapped(table, wanted)))
    used = {id(whole.tensors[key]) for key in whole.tensors.keys() & wanted.keys()}
    prefixes = Counter(
        key[: at + 1]
        for key, value in table.items()
        for at, letter in enumerate(key)
        if letter == "." and key[at + 1 :] in wanted and id(value) not in used
    )
    for prefix, _ in prefixes.most_common(_MOST_PREFIXES):
        yield _under(prefix, path, table)


def _under(prefix: str, path: tuple[str, ...], table: dict[str, Any]) -> Found:
    own = {k.removeprefix(prefix): value for k, value in table.items() if k.startswith(prefix)}
    return Found(path, prefix, own)


def _chosen_by(
    key: str, tables: Mapping[tuple[str, ...], dict[str, Any]], wanted: Mapping[str, Any]
) -> Iterator[Found]:
    """The key may name a table, something above one, or a prefix within one."""
    key = key.replace("/", ".").strip(".") + "."
    for path, table in tables.items():
        own = "".join(f"{each}." for each in path).replace("/", ".")
        if own.startswith(key):
            yield from _readings(path, table, wanted)
        elif key.startswith(own) and (part := _under(key.removeprefix(own), path, table)).tensors:
            yield Found(path, part.prefix, _unwrapped(part.tensors, wanted))


def best_fits(saved: Any, wanted: Mapping[str, Any], name: str, key: str | None) -> list[Found]:
    """The one to use, then any others that fit as well."""
    if not (tables := dict(_tables(saved, (), set()))):
        held = f"the keys {listed([*map(str, saved)])}" if isinstance(saved, Mapping) else "no dict"
        cause = f"No state dict was found in {name}, which holds {held}."
        raise UsageError(cause, "Save model.state_dict() in it.")
    found = [each for path, table in tables.items() for each in _readings(path, table, wanted)]
    if key is not None:
        fitting = listed([each.key for each in found if each.key and each.fit(wanted)[0]])
        if not (found := [*_chosen_by(key, tables, wanted)]):
            advice = f"These fit the model: {fitting}." if fitting else "Leave the key out."
            raise UsageError(f"{name} has no weights under the key {key!r}.", advice)
    best = max(each.fit(wanted) for each in found)
    if not best[1]:
        held = listed([*max(found, key=lambda each: len(each.tensors)).tensors])
        cause = f"No key of {name} ({held}) is one of the model's ({listed([*wanted])})."
        raise UsageError(cause, "Check that the checkpoint belongs to this model.")
    fits = [each for each in found if each.fit(wanted) == best]
    usual = [each for each in fits if each.is_usual]
    if fits[1:] and not usual:
        cause = f"Several state dicts of {name} fit the model: {listed([e.key for e in fits], 8)}."
        raise UsageError(cause, f"Choose one, as in --checkpoint-key {fits[0].key}.")
    first = min(usual, key=_preference) if usual else fits[0]
    return [first, *(each for each in fits if each is not first)]


def _preference(found: Found) -> list[int]:
    return [*map(_USUAL_KEYS.index, found.path), len(_USUAL_KEYS)]
