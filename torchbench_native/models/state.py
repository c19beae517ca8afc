"""Saves a model's state, detects when a call changes it, and restores it."""

from __future__ import annotations

import contextlib
import copy
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis, trees
from torchbench_native.models.torch_private import jit_internals, module_internals, tensor_internals
from torchbench_native.system import available_bytes

_NEVER_CACHES = trees.SCALARS | {set, torch.nn.Parameter}


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """Views a tensor's bits as integers, so that NaN equals itself."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
    return flat.view({8: torch.int64, 4: torch.int32}.get(flat.element_size(), torch.uint8))


def same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    if not trees.is_dense(first):
        return True
    alike = first.shape == second.shape
    return alike and (torch.equal(first, second) or torch.equal(_bits(first), _bits(second)))


class TensorWatch:
    """Tensors that a call may write to, each paired with a copy of its original values."""

    def __init__(self, pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        self._watched = [(live, kept, tensor_internals.version(live)) for live, kept in pairs]
        self._written: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @classmethod
    def copying(cls, tensors: Iterable[torch.Tensor]) -> TensorWatch:
        """Copies and watches tensors, smallest first, using up to a quarter of the free memory."""
        dense, pairs = list(filter(trees.is_dense, tensors)), []
        room = available_bytes() / 4 if dense else 0
        for tensor in sorted(dense, key=lambda each: each.nbytes):
            if (room := room - tensor.nbytes) < 0:
                break
            pairs.append((tensor, tensor.detach().to("cpu", copy=True)))
        return cls(pairs)

    def add(self, live: torch.Tensor) -> None:
        """Saves a tensor that is about to be written to."""
        if id(live) not in self._written:
            self._written[id(live)] = live, live.detach().to("cpu", copy=True)

    def changed(self, thorough: bool) -> bool:
        """Whether any tensor has been written to.

        Compiled code writes without raising a tensor's version, which only `thorough` detects.
        """
        for live, kept, version in self._watched:
            if id(live) not in self._written and (
                tensor_internals.version(live) != version
                or (thorough and not same_values(live, kept.to(live.device)))
            ):
                self._written[id(live)] = live, kept
        return bool(self._written)

    def restore(self) -> None:
        for live, kept in self._written.values():
            with torch.inference_mode(live.is_inference()), torch.no_grad():
                if live.shape == kept.shape:
                    live.copy_(kept)
                else:
                    live.set_(kept.to(live.device, copy=True))  # type: ignore[call-overload]


@dataclass
class _Binding:
    """A name in a module, and the tensor that it had at the start."""

    module: torch.nn.Module
    table: dict[str, Any]
    name: str
    kept: torch.Tensor | None

    @property
    def replaced(self) -> bool:
        return self.name not in self.table or self.table[self.name] is not self.kept

    @property
    def replaced_in_kind(self) -> bool:
        """Whether a tensor of the same shape replaced it.

        A tensor of another shape is a cache that grew, which a deployed model would keep.
        """
        if self.kept is None or self.name not in self.table or not self.replaced:
            return False
        return bool(getattr(self.table[self.name], "shape", None) == self.kept.shape)


class TensorBindings:
    """Detects and undoes assignments such as `self.state = ...`, which replace a tensor."""

    def __init__(self, root: torch.nn.Module | None) -> None:
        modules = [] if root is None else list(root.modules())
        self._attributes = {module: dict(vars(module)) for module in modules}
        self._buffer_names = {m: set(module_internals.buffer_table(m).keys()) for m in modules}
        self._bindings: list[_Binding] = []
        for module in modules:
            buffers, plain = module_internals.buffer_table(module), trees.tensor_attributes(module)
            self._bindings += [_Binding(module, buffers, *each) for each in buffers.items()]
            self._bindings += [_Binding(module, vars(module), *each) for each in plain.items()]

    def changed(self) -> bool:
        return any(binding.replaced_in_kind for binding in self._bindings)

    def restore(self) -> None:
        """Undoes same-shape replacements. It is called between calls."""
        for binding in self._bindings:
            if binding.replaced_in_kind:
                binding.table[binding.name] = binding.kept

    def restore_all(self) -> None:
        """Undoes all replacements, including caches and the attributes that hold their lengths."""
        self.restore()
        for binding in [binding for binding in self._bindings if binding.replaced]:
            binding.table[binding.name] = binding.kept
            vars(binding.module).update(self._attributes[binding.module])
        for module, names in self._buffer_names.items():
            for added in set(module_internals.buffer_table(module).keys()) - names:
                delattr(module, added)
                vars(module).update(self._attributes[module])


def _make_trainable(holder: Any, depth: int = 3) -> None:
    """Clones the tensors that a module cached in inference mode, which training cannot use."""
    for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if type(value) in _NEVER_CACHES:
            continue
        if isinstance(value, (dict, list)):
            if value and depth:
                _make_trainable(value, depth - 1)
        elif isinstance(value, (tuple, torch.Tensor)) and any(
            tensor.is_inference() and not isinstance(tensor, torch.nn.Parameter)
            for tensor in trees.tensors(value)
        ):
            holder[key] = trees.map_tensors(torch.clone, value)


def forget_inference_mode(root: torch.nn.Module) -> None:
    for module in root.modules():
        _make_trainable(vars(module))


def independent_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Returns a copy of a module that we can cast, move or load weights into."""
    try:
        if isinstance(module, torch.jit.ScriptModule):
            # A deep copy would share the graph executor, and so its optimised plan.
            return jit_internals.reloaded(module)
        # weight_norm leaves computed tensors on a module, which deepcopy refuses.
        computed = {
            id(value): value.detach().clone()
            for each in module.modules()
            for value in vars(each).values()
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        # Deepcopy refuses lazy buffers too.
        for lazy in filter(torch.nn.parameter.is_lazy, module.buffers()):
            kind: Any = type(lazy)
            computed[id(lazy)] = kind(device=lazy.data.device, dtype=lazy.data.dtype)
        return copy.deepcopy(module, computed)
    except Exception as error:
        cause = f"These settings need a copy of the model, which failed ({diagnosis.gist(error)})."
        raise UsageError(
            cause, "Convert the model yourself, and leave those settings out."
        ) from error


def converted(
    module: torch.nn.Module, device: torch.device | str | None, dtype: torch.dtype | None = None
) -> torch.nn.Module:
    """Moves and casts a module in place, re-tying parameters that a move to meta has untied."""
    first: dict[int, str] = {}
    named = module.named_parameters(remove_duplicate=False)
    ties = {name: first.setdefault(id(parameter), name) for name, parameter in named}
    module = module.to(device=device, dtype=dtype)
    moved = dict(module.named_parameters(remove_duplicate=False))
    for name, original in ties.items():
        if moved[name] is not moved[original]:
            owner, _, own = name.rpartition(".")
            setattr(dict(module.named_modules())[owner], own, moved[original])
    return module


def set_mode(module: torch.nn.Module, training: bool) -> None:
    # An exported module's mode is fixed in its graph, and it raises when asked to change.
    if hasattr(module, "training"):
        with contextlib.suppress(NotImplementedError):
            module.train(training)


@contextlib.contextmanager
def module_kept(root: torch.nn.Module) -> Iterator[None]:
    """Context manager that restores every submodule's mode, and the gradients, on exit."""
    modules = list(root.modules())
    modes = [(module, module.training) for module in modules if hasattr(module, "training")]
    parameters = (p for module in modules for p in module_internals.own_weights(module)[0])
    gradients = [(p, p.grad) for p in parameters if p.is_leaf]
    try:
        yield
    finally:
        if any(module.training != training for module, training in modes):
            set_mode(root, modes[0][1])  # an overridden train() may have more to undo
            for module, training in modes:
                module.training = training
        for parameter, gradient in gradients:
            parameter.grad = gradient
        forget_inference_mode(root)


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """Context manager that restores the thread count and the CPU's random states on exit."""
    threads = torch.get_num_threads()
    python_state, torch_state = random.getstate(), torch.get_rng_state()
    numpy = sys.modules.get("numpy.random")  # importing it would cost every replicate 25 ms
    numpy_state = numpy.get_state() if numpy else None
    try:
        yield
    finally:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        random.setstate(python_state)
        torch.set_rng_state(torch_state)
        if numpy:
            numpy.set_state(numpy_state)
