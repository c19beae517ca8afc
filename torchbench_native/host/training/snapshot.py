"""Copies all that training changes in the caller's models and optimisers, and puts it back."""

import contextlib
import copy
import inspect
from collections.abc import Iterable

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import state, trees
from torchbench_native.system import available_bytes
from torchbench_native.text import size


class Snapshot:
    """The copies are on the CPU. They go back into the very tensors that they came from."""

    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo, self._values = undo, state.TensorWatch([])
        self._known: dict[int, object] = {}  # which keeps each id in use
        undo.callback(self._values.restore)

    def _is_new(self, thing: object) -> bool:
        is_new = id(thing) not in self._known
        self._known[id(thing)] = thing
        return is_new

    def _copy(self, tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        """Returns those that had no copy yet."""
        new = [each for each in tensors if not torch.nn.parameter.is_lazy(each)]
        new = [*filter(self._is_new, new)]
        needed = sum(each.numel() * each.element_size() for each in new)
        if needed > (available := available_bytes()):
            cause = f"Leaving your model as it was takes a copy of {size(needed)}, "
            cause += f"and {size(available)} of memory is available."
            raise UsageError(cause, "Name what builds it, as file.py:callable.")
        for each in new:
            self._values.add(each)
        return new

    def add_module(self, module: torch.nn.Module) -> None:
        """Before it is first called."""
        if not self._is_new(module):
            return
        self._known |= {id(each): each for each in module.modules()}
        self._undo.enter_context(state.module_kept(module))
        self._undo.callback(state.TensorBindings(module).restore_all)
        plain = (t for each in module.modules() for t in trees.tensor_attributes(each).values())
        self._copy([*module.parameters(), *module.buffers(), *(t for t in plain if t.is_leaf)])
        module.zero_grad()  # or ours would be added to the caller's gradients

    def add_optimizer(
        self, optimizer: torch.optim.Optimizer, has_our_gradients: bool = False
    ) -> None:
        """Before its first step."""
        if not self._is_new(optimizer):
            return
        groups = [(group, dict(group)) for group in optimizer.param_groups]
        states = {
            parameter: {k: copy.copy(v) if isinstance(v, list) else v for k, v in own.items()}
            for parameter, own in optimizer.state.items()
        }
        self._copy(trees.tensors([[*states.values()], [group.get("lr") for group, _ in groups]]))
        for outside_modules in self._copy(p for group, _ in groups for p in group["params"]):
            own = None if has_our_gradients else outside_modules.grad
            self._undo.callback(setattr, outside_modules, "grad", own)
            if own is not None:
                outside_modules.grad = None

        @self._undo.callback
        def restore() -> None:
            optimizer.state.clear()
            optimizer.state.update(states)
            for group, kept in groups:
                group.update(kept)

    def add_all_named_by(self, function: object) -> None:
        """The modules and optimisers in its closure, among its globals, or in its object."""
        named = [*getattr(getattr(function, "__self__", function), "__dict__", {}).values()]
        if inspect.isfunction(function) or inspect.ismethod(function):
            used = inspect.getclosurevars(function)
            named += [*used.nonlocals.values(), *used.globals.values()]
        for module in (each for each in named if isinstance(each, torch.nn.Module)):
            self.add_module(module)
        for optimizer in (each for each in named if isinstance(each, torch.optim.Optimizer)):
            self.add_optimizer(optimizer)
