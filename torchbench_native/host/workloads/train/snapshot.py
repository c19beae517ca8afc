"""Copies everything that training changes in the caller's objects, and restores it afterwards."""

import contextlib
import copy
from collections.abc import Iterable
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.host.workloads.train import reach
from torchbench_native.models import state, trees
from torchbench_native.system import available_bytes
from torchbench_native.text import size


def _is_plain_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_leaf and trees.is_dense(value)


def _values_of(thing: object) -> Iterable[object]:
    return getattr(thing, "__dict__", {}).values()


class Snapshot:
    """Copies of the caller's state, kept on the CPU and restored into the original tensors."""

    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo, self._values = undo, state.TensorWatch([])
        self._known: dict[int, object] = {}  # holds each object, so that its id is not reused
        undo.callback(self._values.restore)

    def _is_new(self, thing: object) -> bool:
        is_new = id(thing) not in self._known
        self._known[id(thing)] = thing
        return is_new

    def _copy(self, tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        """Copies the tensors that have no copy yet, and returns them."""
        new = [each for each in tensors if not torch.nn.parameter.is_lazy(each)]
        new = [*filter(self._is_new, new)]
        needed = sum(each.numel() * each.element_size() for each in new)
        if needed > (available := available_bytes()):
            cause = f"Restoring your model after training needs a copy of {size(needed)}, "
            cause += f"but only {size(available)} of memory is available."
            raise UsageError(
                cause, "Name the function that builds the model instead, as file.py:callable."
            )
        for each in new:
            self._values.add(each)
        return new

    def add_module(self, module: torch.nn.Module) -> None:
        """Saves a module. Call this before the module's first call."""
        if not self._is_new(module):
            return
        self._known |= {id(each): each for each in module.modules()}
        self._undo.enter_context(state.module_kept(module))
        self._undo.callback(state.TensorBindings(module).restore_all)
        plain = (t for each in module.modules() for t in trees.tensor_attributes(each).values())
        self._copy([*module.parameters(), *module.buffers(), *(t for t in plain if t.is_leaf)])
        module.zero_grad()  # otherwise our gradients would be added to the caller's

    def add_optimizer(
        self, optimizer: torch.optim.Optimizer, has_our_gradients: bool = False
    ) -> None:
        """Saves an optimiser. Call this before its first step."""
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

    def _add_contents(self, container: dict[Any, Any] | list[Any], depth: int = 3) -> None:
        """Saves a container's contents. They are restored in place, as others may hold it too."""
        if not self._is_new(container):
            return
        kept: Any = copy.copy(container)
        values = [*(kept.values() if isinstance(kept, dict) else kept)]
        self._copy(each for each in values if _is_plain_tensor(each))
        for inner in values:
            if depth and isinstance(inner, dict | list):
                self._add_contents(inner, depth - 1)

        @self._undo.callback
        def restore() -> None:
            container.clear()
            container.update(kept) if isinstance(container, dict) else container.extend(kept)

    def _add_averages(self, holder: dict[Any, Any] | list[Any], shapes: set[torch.Size]) -> None:
        """Saves a list or dict of weight-shaped tensors, which may be a custom moving average."""
        values = [*(holder.values() if isinstance(holder, dict) else holder)]
        fit = all(isinstance(each, torch.Tensor) and each.shape in shapes for each in values)
        if fit and any(each.dim() for each in values):  # a container of scalars is a log of losses
            self._add_contents(holder)

    def _add_counters(self, owner: object) -> None:
        numbers = {k: v for k, v in vars(owner).items() if isinstance(v, int | float)}
        self._undo.callback(vars(owner).update, numbers)

    def add_all_reached_by(self, *roots: object) -> None:
        """Saves the modules, optimisers, schedulers, scalers and averages a step may change."""
        found = reach.reachable_from(*roots)
        modules = [each for each in found if isinstance(each, torch.nn.Module)]
        optimizers = [each for each in found if isinstance(each, torch.optim.Optimizer)]
        for module in sorted(modules, key=lambda each: -len([*each.modules()])):  # parents first
            self.add_module(module)
        for optimizer in optimizers:
            self.add_optimizer(optimizer)
        for each in filter(reach.has_training_state, found):
            self._add_contents(vars(each))
        trained = {id(p) for own in optimizers for g in own.param_groups for p in g["params"]}
        for module in modules:
            weights = {*map(id, module.parameters())}
            # A weight average, or a teacher model.
            if weights and trained and not weights & trained:
                self._add_counters(module)
        tensors = (each for own in modules for each in (*own.parameters(), *own.buffers()))
        shapes = {each.shape for each in tensors if not torch.nn.parameter.is_lazy(each)}
        for each in found:
            if isinstance(each, dict | list):
                self._add_averages(each, shapes)
        for each in filter(trees.is_plain_object, found):
            if any(isinstance(v, dict | list) and id(v) in self._known for v in _values_of(each)):
                self._add_counters(each)
