"""Gets a model's outputs for comparison with another model's, outside the timed calls."""

from collections.abc import Callable

import torch

from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.outputs.output_watch import OutputWatch
from torchbench_native.models import outputs
from torchbench_native.models.inputs.input_values import Arguments

Numbers = dict[str, torch.Tensor]  # an output's tensors, by their paths within it
_CALLS_TO_OPTIMISE = 3


class OutputReader:
    """Gives the output for one of the model's inputs, calling the model again if it must."""

    def __init__(
        self, model: OpenedModel, watch: OutputWatch, call_once: Callable[[Arguments], object]
    ) -> None:
        self._model, self._watch, self._call_once = model, watch, call_once

    @property
    def first(self) -> Numbers:
        """The output of the very first call."""
        return self._watch.first

    def _holds_torchscript(self) -> bool:
        module = self._model.module
        parts = [self._model.runnable.function, *(module.modules() if module is not None else ())]
        kinds = torch.jit.ScriptModule, torch.ScriptFunction
        return any(isinstance(each, kinds) for each in parts)

    def call_on(self, turn: int) -> object:
        return self._call_once(self._model.feed.turns[turn])

    def steady(self, turn: int) -> Numbers:
        """Returns the output of the code that was timed, after TorchScript has optimised it."""
        optimises = self._holds_torchscript()
        if not optimises and turn == 0:
            return self.first
        for _ in range(_CALLS_TO_OPTIMISE if optimises else 1):
            output = self.call_on(turn)
        return outputs.numbers_in(output)
