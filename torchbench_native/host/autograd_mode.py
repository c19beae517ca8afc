"""Inference mode, unless the model shows that it needs more of autograd than that leaves."""

import contextlib
import re
from collections.abc import Iterator
from typing import Literal

import torch

from torchbench_native.results.notices import Notice

Mode = Literal["no_grad", "enable_grad"]
_NEEDS_GRADIENTS = re.compile(r"does not require grad|(doesn't|does not) have a grad_fn")
_NEEDS_NORMAL_TENSORS = re.compile(r"(?i)inference.?(mode|tensor)")
_REASONS = {
    "no_grad": "cannot run in inference mode, so it runs under torch.no_grad()",
    "enable_grad": "differentiates inside its call, so it runs with gradients enabled",
}


class AutogradMode:
    """It only ever gets more lenient."""

    def __init__(self, trains: bool) -> None:
        self._trains = trains
        self.relaxed_to: Mode | None = None

    @property
    def has_gradients(self) -> bool:
        return self._trains or self.relaxed_to == "enable_grad"

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        is_inference = not self._trains and self.relaxed_to is None
        with torch.inference_mode(is_inference), torch.set_grad_enabled(self.has_gradients):
            yield

    def relax(self, error: Exception) -> bool:
        """Returns whether another mode may cure that error."""
        needs_gradients = _NEEDS_GRADIENTS.search(str(error))
        if self.has_gradients or not (needs_gradients or _NEEDS_NORMAL_TENSORS.search(str(error))):
            return False
        # A model that enables gradients for itself needs only to be out of inference mode.
        self.relaxed_to = "enable_grad" if self.relaxed_to else "no_grad"
        return True

    def notices(self, name: str) -> list[Notice]:
        if self.relaxed_to is None:
            return []
        message = f"{name} {_REASONS[self.relaxed_to]}."
        return [Notice("autograd_mode", message, "Its time includes autograd's bookkeeping.")]
