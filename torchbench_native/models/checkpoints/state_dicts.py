"""Finds the state dict that fits a model in a checkpoint, under any key and at any depth."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models.trees import SCALARS
from torchbench_native.text import listed

# If several state dicts fit, the one under the earliest of these keys is taken to be the model. The
# others are usually weight averages or teachers.
_USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "module", "net")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")
_DEEPEST, _MOST_PREFIXES = 12, 16


@dataclass
class Found:
    """One way to read a state dict out of a checkpoint."""

    path: tuple[str, ...]  # the keys that lead to it
    prefix: str  # the prefix that selected some of the keys there, and was stripped from them
    tensors: dict[str, Any]

    @property
    def steps(self) -> list[str]:
        return [*self.path, *filter(None, self.prefix.split("."))]

    @property
    def key(self) -> str:
        return ".".join(self.steps)

    @property
    def place(self) -> str:
        return f"under the key {self.key!r}" if self.key else "at the top"

    @property
    def is_usual(self) -> bool:
        return set(self.steps) <= set(_USUAL_KEYS)

    def fit(self, wanted: Mapping[str, Any]) -> tuple[int, int]:
        """Counts the model's keys that this has: first with the right shape, then with any."""
        shared = self.tensors.keys() & wanted.keys()
        return sum(_same_shape(self.tensors[key], wanted[key]) for key in shared), len(shared)


def _same_shape(ours: Any, theirs: Any) -> bool:
    is_lazy = torch.nn.parameter.is_lazy(theirs)
    return is_lazy or getattr(ours, "shape", None) == getattr(theirs, "shape", None)


def _table(entries: Iterable[tuple[str, Any]], versions: Any) -> dict[str, Any]:
    """Builds a state dict with module versions, without which quantised layers use older keys."""
    table = OrderedDict(entries)
    if isinstance(versions, Mapping):
        vars(table)["_metadata"] = versions
    return table


def _stripped(table: dict[str, Any], prefix: str, only: bool = False) -> dict[str, Any]:
    """Strips a prefix from the keys. With `only`, keys that lack the prefix are left out."""
    kept = ((key, each) for key, each in table.items() if not only or key.startswith(prefix))
    known = getattr(table, "_metadata", {})
    inner = {
        f"{k}.".removeprefix(prefix)[:-1]: v for k, v in known.items() if f"{k}.".startswith(prefix)
    }
    return _table(((key.removeprefix(prefix), each) for key, each in kept), {**known, **inner})


def _tables(
    value: Any, path: tuple[str, ...], above: frozenset[int], parts: Collection[str]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """Yields every dict that holds a tensor, or holds state dicts for the model's `parts`."""
    if not isinstance(value, Mapping | list | tuple | torch.nn.Module) or id(value) in above:
        return
    inside = value.state_dict() if isinstance(value, torch.nn.Module) else value
    if isinstance(inside, Mapping):
        if "_modules" in inside:  # the placeholder for a pickled module
            return
        entries = [(str(key), each) for key, each in inside.items()]
        of_parts = [(key, each) for key, each in entries if key in parts and isinstance(each, dict)]
        if of_parts[1:]:
            entries = [
                (f"{part}.{key}", each) for part, own in of_parts for key, each in own.items()
            ]
        if any(isinstance(each, torch.Tensor) for _, each in entries):
            yield path, _table(entries, getattr(inside, "_metadata", None))
    if len(path) < _DEEPEST:
        for key, child in inside.items() if isinstance(inside, Mapping) else enumerate(inside):
            if type(child) not in SCALARS:
                yield from _tables(child, (*path, str(key)), above | {id(value)}, parts)


def _plain(key: str) -> str:
    return key.replace("_orig_mod.", "").removeprefix("module.")


def _renamed(state: dict[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Renames keys to match when only the model or the checkpoint is compiled or parallel."""
    own = {_plain(key): key for key in wanted}
    entries = ((k if k in wanted else own.get(_plain(k), k), each) for k, each in state.items())
    return _table(entries, getattr(state, "_metadata", None))


def _wrapper_of(state: dict[str, Any]) -> str | None:
    """Returns a known wrapper prefix, or one that every key has, as in a Lightning checkpoint."""
    firsts = {"".join(key.partition(".")[:2]) for key in state}
    shared = [first for first in firsts if len(firsts) == 1 and first.endswith(".")]
    return next((prefix for prefix in (*_WRAPPER_PREFIXES, *shared) if prefix in firsts), None)


def _unwrapped(state: dict[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Strips the prefixes that wrappers add, as far as that makes more keys match."""
    forms = [state]
    while prefix := _wrapper_of(forms[-1]):
        forms.append(_stripped(forms[-1], prefix))
    forms += [_renamed(form, wanted) for form in forms]
    return max(forms, key=lambda form: len(wanted.keys() & form.keys()))


def _readings(
    path: tuple[str, ...], table: dict[str, Any], wanted: Mapping[str, Any]
) -> Iterator[Found]:
    """Yields the whole table, and each part of it under a prefix such as `ema.`."""
    whole = Found(path, "", _unwrapped(table, wanted))
    wrapper = _wrapper_of(table)
    if wrapper and not all(key.startswith(wrapper) for key in table):
        part = Found(path, wrapper, _unwrapped(_stripped(table, wrapper, only=True), wanted))
        whole = part if part.fit(wanted) >= whole.fit(wanted) else whole
    yield whole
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
    return Found(path, prefix, _stripped(table, prefix, only=True))


def _chosen_by(
    key: str, tables: Mapping[tuple[str, ...], dict[str, Any]], wanted: Mapping[str, Any]
) -> Iterator[Found]:
    """Yields the state dicts that a key selects: a table, a parent of one, or a prefix in one."""
    key = key.replace("/", ".").strip(".") + "."
    for path, table in tables.items():
        own = "".join(f"{each}." for each in path).replace("/", ".")
        if own.startswith(key):
            yield from _readings(path, table, wanted)
        elif key.startswith(own) and (part := _under(key.removeprefix(own), path, table)).tensors:
            yield Found(path, part.prefix, _unwrapped(part.tensors, wanted))


def _distinct(found: list[Found]) -> list[Found]:
    """Removes duplicates, because one state dict may be saved under two keys."""
    first: dict[tuple[int, ...], Found] = {}
    for each in found:
        first.setdefault(tuple(map(id, each.tensors.values())), each)
    return [*first.values()]


def best_fits(saved: Any, wanted: Mapping[str, Any], name: str, key: str | None) -> list[Found]:
    """Returns the state dict to use, followed by any others that fit equally well."""
    parts = {key.partition(".")[0] for key in wanted if "." in key}
    if not (tables := dict(_tables(saved, (), frozenset(), parts))):
        held = f"the keys {listed([*map(str, saved)])}" if isinstance(saved, Mapping) else "no dict"
        cause = f"No state dict was found in {name}, which holds {held}."
        raise UsageError(cause, "Save model.state_dict() in it.")
    found = [each for path, table in tables.items() for each in _readings(path, table, wanted)]
    if key is not None:
        fitting = listed([each.key for each in found if each.key and each.fit(wanted)[0]])
        if not (found := [*_chosen_by(key, tables, wanted)]):
            advice = (
                f"These fit the model: {fitting}." if fitting else ("Leave --checkpoint-key out.")
            )
            raise UsageError(f"{name} has no weights under the key {key!r}.", advice)
    best = max(each.fit(wanted) for each in found)
    if not best[1]:
        held = listed([*max(found, key=lambda each: len(each.tensors)).tensors])
        cause = f"No key of {name} ({held}) matches the model's keys ({listed([*wanted])})."
        raise UsageError(cause, "Check that the checkpoint belongs to this model.")
    # A state dict under a usual key is still the model if it lacks a few weights. A better fit
    # beside it is likely to be its gradients or its average.
    usual = [each for each in found if each.is_usual and 2 * each.fit(wanted)[0] > best[0]]
    usual = [each for each in usual if each.fit(wanted) == max(e.fit(wanted) for e in usual)]
    fits = _distinct([*usual, *(each for each in found if each.fit(wanted) == best)])
    usual = usual or [each for each in fits if each.is_usual]
    if fits[1:] and not usual:
        cause = f"Several state dicts of {name} fit the model: {listed([e.key for e in fits], 8)}."
        raise UsageError(cause, f"Choose one, as in --checkpoint-key {fits[0].key}.")
    first = min(usual, key=_preference) if usual else fits[0]
    return [first, *(each for each in fits if each is not first)]


def _preference(found: Found) -> list[int]:
    return [*map(_USUAL_KEYS.index, found.steps), len(_USUAL_KEYS)]
