"""Finds the modules that a function or a pipeline can call, so that they become its rows."""

import contextlib
import functools
import inspect
from collections.abc import Iterable, Iterator

import torch

from torchbench_native.models.checkouts.checkout import is_installed

_DEEPEST, _MOST_ITEMS = 4, 256


def holder(kind: str, named: Iterable[tuple[str, torch.nn.Module]]) -> torch.nn.Module:
    """Returns a module of a new class `kind`, whose children are the outermost of these."""
    found: torch.nn.Module = type(kind, (torch.nn.Module,), {})()
    named = [*named]
    inside = {id(each) for _, root in named for each in root.modules() if each is not root}
    for name, module in named:
        if id(module) not in inside:
            inside.add(id(module))
            name = name.replace(".", "_")
            while not name or hasattr(found, name):
                name += "_"
            found.add_module(name, module)
    return found


def _references(name: str, thing: object) -> Iterator[tuple[str, object]]:
    if isinstance(thing, functools.partial):
        yield from ((name, each) for each in (thing.func, *thing.args))
        yield from thing.keywords.items()
    elif inspect.ismethod(thing):
        yield from ((name, thing.__self__), (name, thing.__func__))
    elif inspect.isfunction(thing):
        with contextlib.suppress(ValueError):  # a variable of its closure has no value yet
            variables = inspect.getclosurevars(thing)
            yield from variables.nonlocals.items()
            if not is_installed(thing.__code__.co_filename):
                yield from variables.globals.items()
    elif isinstance(thing, list | tuple) and len(thing) < _MOST_ITEMS:
        yield from ((f"{name}_{index}", each) for index, each in enumerate(thing))
    elif isinstance(thing, dict) and len(thing) < _MOST_ITEMS:
        yield from ((str(key), each) for key, each in thing.items())
    elif not (inspect.ismodule(thing) or inspect.isclass(thing)):
        yield from getattr(thing, "__dict__", {}).items()


def modules_of(function: object) -> torch.nn.Module | None:
    """Returns a holder of the modules that a callable refers to, or None if there are none."""
    level, seen, found = [("model", function)], {id(function)}, []
    for _ in range(_DEEPEST):
        reached = [each for name, thing in level for each in _references(name, thing)]
        level = []
        for name, thing in reached:
            if isinstance(thing, torch.nn.Module):
                found.append((name, thing))
            elif id(thing) not in seen:
                seen.add(id(thing))
                level.append((name, thing))
    kind = getattr(function, "__name__", type(function).__name__)
    return holder(kind, found) if found else None
