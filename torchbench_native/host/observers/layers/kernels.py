"""The rows of a compiled model: its generated kernels, under the modules that they came from.

A kernel that fuses several modules is one row, such as `layer1.0.(bn1+relu)`, since its time cannot
be split among them.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from torchbench_native._native import core
from torchbench_native.host.counting.outline import Outline
from torchbench_native.models.torch_private import compile_internals, module_internals, provenance

_CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)
_NAMES_SHOWN = 3


class _Level(NamedTuple):
    """One part of a row's path."""

    name: str
    type: str
    order: int  # among its siblings


Place = tuple[_Level, ...]


class _Tree:
    """The places of a model's modules."""

    def __init__(self, root: torch.nn.Module) -> None:
        self._lines: dict[int, list[tuple[_Level, torch.nn.Module]]] = {}
        self._walk(compile_internals.uncompiled(root), [])
        self._copies = Counter(type(line[-1][1]) for line in self._lines.values() if line)

    def _walk(self, module: torch.nn.Module, line: list[tuple[_Level, torch.nn.Module]]) -> None:
        if self._lines.setdefault(id(module), line) is line:
            for order, (name, child) in enumerate(module.named_children()):
                own = compile_internals.uncompiled(child)
                self._walk(
                    own, [*line, (_Level(name, module_internals.type_name(own), order), own)]
                )

    def place(self, stack: list[int]) -> Place:
        if not (lines := [self._lines[each] for each in stack if each in self._lines]):
            return ()
        levels = tuple(level for level, _ in lines[-1])
        # After a graph break, one graph serves every instance of the class whose code it is.
        for depth, (_, caller) in reversed([*enumerate(lines[0][:-1])]):
            if not isinstance(caller, _CONTAINERS):
                if self._copies[type(caller)] == 1:
                    break
                kind = levels[depth].type
                return (_Level(f"(each {kind})", kind, -1), *levels[depth + 1 :])
        return levels


def _fused(places: Iterable[Place]) -> Place:
    every = sorted({*filter(None, places)}, key=lambda each: [level.order for level in each])
    inner = [e for e in every if not any(e != other and other[: len(e)] == e for other in every)]
    if len(inner) < 2:
        return inner[0] if inner else ()
    shared = next(n for n, levels in enumerate(zip(*inner, strict=False)) if len({*levels}) > 1)
    names = ["/".join(level.name for level in each[shared:]) for each in inner]
    if names[_NAMES_SHOWN + 1 :]:
        names[_NAMES_SHOWN:] = [f"{len(names) - _NAMES_SHOWN} more"]
    kinds = "+".join([*dict.fromkeys(each[-1].type for each in inner)][:_NAMES_SHOWN])
    return (*inner[0][:shared], _Level(f"({'+'.join(names)})", kinds, -1))


# Compiled code outlives a profile, and models of one class share it, so its kernels' numbers are
# the process's.
_places: list[Place] = []
_trees: list[_Tree] = []


def _number(stacks: provenance.Stacks) -> int:
    found = (_fused(map(tree.place, stacks)) for tree in _trees)
    _places.append(next(filter(None, found), ()))
    return len(_places) - 1


class KernelOutline(Outline):
    """An outline whose rows are entered by the marks in generated code."""

    def __init__(self, kernels: Iterable[int]) -> None:
        super().__init__(None)
        places = {kernel: _places[kernel] for kernel in kernels if _places[kernel]}
        first_run = {
            self._path(e[:n]): e[:n] for e in places.values() for n in range(1, len(e) + 1)
        }
        order = {path: index for index, path in enumerate(first_run)}

        def position(place: Place) -> list[int]:
            return [order[self._path(place[:n])] for n in range(1, len(place) + 1)]

        for place in sorted(first_run.values(), key=position):
            self._add_row(self._path(place), place[-1].type)
        self._row_of_kernel = {kernel: self.rows[self._path(e)] for kernel, e in places.items()}
        self._is_in_a_row = False

    @staticmethod
    def _path(place: Place) -> str:
        return ".".join(level.name for level in place)

    def _mark(self, kernel: int | None) -> None:
        if self._is_in_a_row:
            core.leave_layer(None)
        row = None if kernel is None else self._row_of_kernel.get(kernel)
        self._is_in_a_row = row is not None
        if row is not None:
            core.enter_layer(row, True)

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        self._is_in_a_row = False
        with provenance.hearing(self._mark):
            yield


class Kernels:
    """Follows one model's compilation. Create it before the model's first call."""

    def __init__(self, root: torch.nn.Module, undo: contextlib.ExitStack) -> None:
        _trees.append(tree := _Tree(root))
        undo.callback(_trees.remove, tree)
        undo.enter_context(provenance.marking_kernels(_number))
        self._ran: dict[int | None, None] = {}

    def noting(self) -> contextlib.AbstractContextManager[object]:
        """Context manager that notes which kernels run."""
        return provenance.hearing(self._ran.setdefault)

    def outline(self) -> KernelOutline | None:
        """The rows of the kernels that ran, or None if none came from a module."""
        found = KernelOutline(each for each in self._ran if each is not None)
        return found if found.paths[1:] else None
