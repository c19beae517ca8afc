"""Keeps a model's buffers and parameters as they were when it was opened."""

import contextlib

import torch

from torchbench_native.models import state
from torchbench_native.models.runnable import Runnable


def _is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad


class ModelState:
    """Saves and restores a model's buffers and parameters.

    Few models write to their parameters, so those are copied only for a model that the caller owns.
    """

    def __init__(self, model: Runnable, copies_buffers: bool, copies_parameters: bool) -> None:
        buffers = [each for each in model.tensors if not _is_parameter(each)]
        parameters = [each for each in model.tensors if _is_parameter(each)]
        self._buffers = state.TensorWatch.copying(buffers if copies_buffers else [])
        self._parameters = state.TensorWatch.copying(parameters if copies_parameters else [])
        self._bindings = state.TensorBindings(model.module)
        self._reset = model.reset

    def protect(self, weight: torch.Tensor) -> None:
        """Saves a parameter that is about to be written to."""
        if _is_parameter(weight):
            self._parameters.add(weight)

    def changed(self, thorough: bool) -> bool:
        return self._buffers.changed(thorough) | self._bindings.changed() | bool(self._reset)

    def restore(self, look_again: bool = False) -> None:
        """Restores, between calls, the tensors that are known to change."""
        self._bindings.restore()
        if look_again:
            self._buffers.changed(thorough=True)
        self._buffers.restore()
        if self._reset:
            self._reset()

    def restore_all_on(self, undo: contextlib.ExitStack) -> None:
        @undo.callback
        def restore_all() -> None:
            self._bindings.restore_all()
            for watch in (self._buffers, self._parameters):
                watch.changed(thorough=True)
                watch.restore()
