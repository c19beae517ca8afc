"""Copies all that training changes in the caller's objects, and puts it back afterwards."""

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

    def _add_contents(self, container: dict[Any, Any] | list[Any], depth: int = 3) -> None:
        """They go back into the same container, which others may hold too."""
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
        """A hand-written moving average is a list or a dict of tensors shaped like the weights."""
        values = [*(holder.values() if isinstance(holder, dict) else holder)]
        fit = all(isinstance(each, torch.Tensor) and each.shape in shapes for each in values)
        if fit and any(each.dim() for each in values):  # scalars alone are a log of losses
            self._add_contents(holder)

    def _add_counters(self, owner: object) -> None:
        numbers = {k: v for k, v in vars(owner).items() if isinstance(v, int | float)}
        self._undo.callback(vars(owner).update, numbers)

    def add_all_reached_by(self, *roots: object) -> None:
        """The modules, optimisers, schedulers, scalers and averages that a step may advance."""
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
            if weights and trained and not weights & trained:  # an average, or a teacher
                self._add_counters(module)
        tensors = (each for own in modules for each in (*own.parameters(), *own.buffers()))
        shapes = {each.shape for each in tensors if not torch.nn.parameter.is_lazy(each)}
        for each in found:
            if isinstance(each, dict | list):
                self._add_averages(each, shapes)
        for each in filter(trees.is_plain_object, found):
            if any(isinstance(v, dict | list) and id(v) in self._known for v in _values_of(each)):
                self._add_counters(each)
