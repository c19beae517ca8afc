"""Notes a model's state, sees when a call changes it, and puts it back."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator

import torch

from torchbench_native.models import torch_private, trees
from torchbench_native.models.resources import available_bytes


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """As integers, so that NaN equals itself."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
    return flat.view({8: torch.int64, 4: torch.int32}.get(flat.element_size(), torch.uint8))


def same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    if not trees.is_dense(first):
        return True
    return first.shape == second.shape and torch.equal(_bits(first), _bits(second))


class TensorWatch:
    """Tensors that a call may write to, each beside its original values."""

    def __init__(self, pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        self._watched = [(live, kept, torch_private.version(live)) for live, kept in pairs]
        self._written: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @classmethod
    def copying(cls, tensors: Iterable[torch.Tensor]) -> TensorWatch:
        """Watches as many as a quarter of the free memory can hold copies of, smallest first."""
        room, pairs = available_bytes() / 4, []
        for tensor in sorted(filter(trees.is_dense, tensors), key=lambda each: each.nbytes):
            if (room := room - tensor.nbytes) < 0:
                break
            pairs.append((tensor, tensor.detach().to("cpu", copy=True)))
        return cls(pairs)

    def changed(self, thorough: bool) -> bool:
        """Compiled code writes without raising a tensor's version; only `thorough` sees that."""
        for live, kept, version in self._watched:
            if id(live) not in self._written and (
                torch_private.version(live) != version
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


class BufferBindings:
    """Catches `self.buffer = ...`, which changes no tensor but puts a new one in its place."""

    def __init__(self, root: torch.nn.Module | None) -> None:
        self._modules = [
            (module, dict(torch_private.buffer_table(module).items()), dict(vars(module)))
            for module in (() if root is None else root.modules())
        ]
        self._modules = [entry for entry in self._modules if entry[1]]

    def _rebound(
        self,
    ) -> Iterator[tuple[torch.nn.Module, str, torch.Tensor | None, dict[str, object]]]:
        for module, buffers, attributes in self._modules:
            for name, now in torch_private.buffer_table(module).items():
                if name in buffers and now is not buffers[name]:
                    yield module, name, buffers[name], attributes

    def changed(self) -> bool:
        return any(
            self._same_shape(module, name, kept) for module, name, kept, _ in self._rebound()
        )

    @staticmethod
    def _same_shape(module: torch.nn.Module, name: str, kept: torch.Tensor | None) -> bool:
        now = torch_private.buffer_table(module)[name]
        return now is not None and kept is not None and now.shape == kept.shape

    def restore(self) -> None:
        """Between calls. A buffer that grew is a cache, which real traffic would keep."""
        for module, name, kept, _ in list(self._rebound()):
            if self._same_shape(module, name, kept):
                torch_private.buffer_table(module)[name] = kept

    def restore_all(self) -> None:
        self.restore()
        for module, name, kept, attributes in list(self._rebound()):
            torch_private.buffer_table(module)[name] = kept
            vars(module).update(attributes)  # a cache's length is noted beside it


def set_mode(module: torch.nn.Module, training: bool) -> None:
    # An exported module's mode is fixed in its graph, and it raises when asked to change.
    if hasattr(module, "training"):
        with contextlib.suppress(NotImplementedError):
            module.train(training)


@contextlib.contextmanager
def module_kept(root: torch.nn.Module) -> Iterator[None]:
    """Puts back the mode of every submodule, and the gradients."""
    modes = [(module, module.training) for module in root.modules() if hasattr(module, "training")]
    gradients = [(p, p.grad) for p in root.parameters() if p.is_leaf]
    try:
        yield
    finally:
        set_mode(root, bool(modes and modes[0][1]))  # an overridden train() may have more to undo
        for module, training in modes:
            module.training = training
        for parameter, gradient in gradients:
            parameter.grad = gradient
        # What a module cached in inference mode could not be used in training afterwards.
        for module in root.modules():
            for name, value in vars(module).items():
                if isinstance(value, torch.Tensor) and value.is_inference():
                    vars(module)[name] = value.clone()


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """Puts back the thread count and the state of every random generator."""
    threads, python_state, torch_state = (
        torch.get_num_threads(),
        random.getstate(),
        torch.get_rng_state(),
    )
    numpy = sys.modules.get("numpy")
    numpy_state = numpy.random.get_state() if numpy else None
    try:
        yield
    finally:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        random.setstate(python_state)
        torch.set_rng_state(torch_state)
        if numpy:
            numpy.random.set_state(numpy_state)
