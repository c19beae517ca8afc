"""Runs a model on fake tensors, which have no memory, and tracks what they would allocate.

torch's MemTracker does the same, but this class has the same gauge as a real allocator. The same
code can therefore break down both a predicted peak and a measured one.
"""

import contextlib
import copy
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from torchbench_native.host.observers.memory import gpu_kernels, workspaces
from torchbench_native.models import trees
from torchbench_native.models.torch_private import (
    compile_internals,
    dispatch_internals,
    tensor_internals,
)

# Tensors up to these sizes in bytes are really computed if they do not depend on the weights.
# Models branch on masks, positions and step counters, and a fake tensor has no values.
_MOST_REAL_FLOATS, _MOST_REAL_INTEGERS = 1 << 16, 1 << 26
_GPU_BLOCK = 512  # CUDA's allocator rounds up to this


def _is_small(tensor: torch.Tensor) -> bool:
    is_index = not tensor.is_floating_point() and tensor.dim() <= 2
    most = _MOST_REAL_INTEGERS if is_index else _MOST_REAL_FLOATS
    return tensor.numel() * tensor.element_size() <= most


class FakeMemory:
    """Tracks the memory of fake tensors.

    Every tensor is on the CPU, because torch selects real kernels there and does not on `meta`.
    """

    def __init__(self, as_on_gpu: bool, picks_tokens: bool) -> None:
        """Starts tracking. With `picks_tokens`, argmax returns 0: the token affects no shape."""
        self._mode = tensor_internals.fake_tensor_mode()
        self._as_on_gpu, self._picks_tokens = as_on_gpu, picks_tokens
        self._sizes: dict[int, int] = {}  # the size of each live storage
        self._allocated = self._held = self._peak = 0

    def gauge(self) -> tuple[int, int, int]:
        peak, self._peak = self._peak, self._held
        return self._allocated, self._held, peak

    def _free(self, key: int) -> None:
        self._held -= self._sizes.pop(key)

    def _track(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._sizes:
            size = storage.nbytes()
            size += -size % _GPU_BLOCK if self._as_on_gpu else 0
            self._sizes[id(storage)] = size
            weakref.finalize(storage, self._free, id(storage))
            self._allocated, self._held = self._allocated + size, self._held + size
            self._peak = max(self._peak, self._held)

    def _compute(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not any(map(tensor_internals.is_fake, trees.tensors([args, [*kwargs.values()]]))):
            if dispatch_internals.writes_or_views(operator):
                return operator(*args, **kwargs)
            try:
                with self._mode:
                    fake = operator(*args, **kwargs)
            except RuntimeError:  # the operator needs values, and these tensors are real
                return operator(*args, **kwargs)
            return operator(*args, **kwargs) if all(map(_is_small, trees.tensors(fake))) else fake
        with self._mode:
            result = operator(*args, **kwargs)
        if self._picks_tokens and operator is torch.ops.aten.argmax.default:
            return torch.zeros(result.shape, dtype=result.dtype, device="cpu")
        return result

    def _handle(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = self._compute(operator, args, kwargs)
        if operator is torch.ops.aten.mkldnn_rnn_layer.default and torch.is_grad_enabled():
            with self._mode:  # its fake kernel returns an empty workspace
                kept = torch.empty(workspaces.kept_by_lstm(args), dtype=torch.uint8, device="cpu")
            result = (*result[:3], kept)
        if not dispatch_internals.writes_or_views(operator):
            for tensor in trees.tensors(result):
                self._track(tensor)
        if operator in workspaces.TEMPORARY and not self._as_on_gpu:
            self._peak = max(self._peak, self._held + workspaces.TEMPORARY[operator](args, result))
        return result

    def twin_of(self, module: torch.nn.Module, dtype: torch.dtype | None) -> torch.nn.Module:
        """Returns a copy with fake weights. Small buffers keep their values, if they have any."""
        twins: dict[int, Any] = {}
        plain = (t for each in module.modules() for t in trees.tensor_attributes(each).values())
        for tensor in (*module.parameters(), *module.buffers(), *plain):
            own = dtype if dtype and tensor.is_floating_point() else tensor.dtype
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            if not (is_parameter or tensor.is_meta) and _is_small(tensor):
                twins[id(tensor)] = tensor.detach().to("cpu", own, copy=True)
                continue
            with self._mode:
                fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=own, device="cpu")
            self._track(fake)
            trains = tensor.requires_grad
            twins[id(tensor)] = torch.nn.Parameter(fake, trains) if is_parameter else fake
        return copy.deepcopy(module, twins)

    @contextlib.contextmanager
    def running(self, autocasts: bool) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if self._as_on_gpu:
                undo.enter_context(gpu_kernels.as_on_a_gpu(autocasts))
            undo.enter_context(compile_internals.running_eagerly())
            undo.enter_context(tensor_internals.fake_tensors_not_logging())
            undo.enter_context(dispatch_internals.operators_handled_by(self._handle))
            yield
