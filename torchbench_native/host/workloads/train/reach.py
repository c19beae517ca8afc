"""Finds the objects that the caller's step function can reach, and so may change."""

import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from torchbench_native.models import trees

_MOST_OBJECTS, _LONGEST_CONTAINER = 200_000, 20_000  # a longer container is assumed to hold data
_NOT_FOLLOWED = {"torch", "numpy", "torchbench_native", *sys.stdlib_module_names}
_DATA = (torch.Tensor, torch.utils.data.Dataset, torch.utils.data.DataLoader)


def has_training_state(thing: object) -> bool:
    """Whether an object is an optimiser, scheduler, gradient scaler, weight average or similar."""
    if isinstance(thing, (type, types.ModuleType, torch.nn.Module, *_DATA)):
        return False
    if not isinstance(own := getattr(thing, "__dict__", None), dict):
        return False
    is_saved = all(hasattr(type(thing), each) for each in ("state_dict", "load_state_dict"))
    return is_saved or any(isinstance(each, torch.optim.Optimizer) for each in own.values())


def _names_in(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _is_followed(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] not in _NOT_FOLLOWED


def _used_by(function: types.FunctionType, names: set[str]) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that has no value yet
            continue
    yield from (function.__defaults__, function.__kwdefaults__)
    yield from (function.__globals__[name] for name in names & function.__globals__.keys())


def _attributes(thing: object) -> dict[str, Any]:
    """Returns the attributes of an object and its class, without running any of its code."""
    kinds = thing.__mro__ if isinstance(thing, type) else type(thing).__mro__
    found: dict[str, Any] = {}
    for kind in reversed(kinds):
        found |= vars(kind) if _is_followed(kind.__module__) else {}
    found |= getattr(thing, "__dict__", {})
    return found | dict(thing.named_children()) if isinstance(thing, torch.nn.Module) else found


class _Search:
    """A search through objects, following only attributes that the code seen so far names."""

    def __init__(self) -> None:
        self.found: dict[int, Any] = {}
        self._names = {"__call__"}
        self._unfollowed: list[dict[str, Any]] = []

    def _inside(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, types.FunctionType):
            is_followed = _is_followed(thing.__globals__.get("__name__"))
            self._names |= (names := _names_in(thing.__code__) if is_followed else set())
            return _used_by(thing, names)  # torch's decorators hold the function in a closure
        if inspect.ismethod(thing):
            return thing.__self__, thing.__func__
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, property):
            return [thing.fget]
        if isinstance(thing, dict | list | tuple | set | deque):
            held = thing.values() if isinstance(thing, dict) else thing
            return [*held] if len(thing) <= _LONGEST_CONTAINER else ()
        if isinstance(thing, types.ModuleType):
            self._unfollowed.append(dict(vars(thing)) if _is_followed(thing.__name__) else {})
        elif not isinstance(thing, _DATA):
            self._unfollowed.append(_attributes(thing))
        return vars(thing).values() if has_training_state(thing) else ()

    def run(self, roots: Iterable[object]) -> None:
        left = deque(roots)
        while left and len(self.found) < _MOST_OBJECTS:
            thing = left.popleft()
            if type(thing) not in trees.SCALARS and id(thing) not in self.found:
                self.found[id(thing)] = thing
                left += self._inside(thing)
            if not left:
                for table in self._unfollowed:
                    left += [table.pop(name) for name in self._names & table.keys()]


def reachable_from(*roots: object) -> list[Any]:
    """Returns the objects reachable through closures, globals, containers and attributes."""
    search = _Search()
    search.run(roots)
    return [*search.found.values()]
