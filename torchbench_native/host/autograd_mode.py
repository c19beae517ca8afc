"""Chooses the autograd mode: inference mode, unless the model turns out to need more."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Literal

import torch

from torchbench_native.models.torch_private import compile_internals
from torchbench_native.results.notices import Notice

Mode = Literal["no_grad", "enable_grad"]
# Matches errors that the autograd mode may have caused. NoneType is included because a gradient or
# tangent that was never computed is None, and fails only where it is used.
_AUTOGRADS_DOING = re.compile(r"(?i)inference.?(mode|tensor)|requires?.grad|grad_fn|NoneType")
_REASONS = {
    "no_grad": "cannot run in inference mode, so it runs under torch.no_grad()",
    "enable_grad": "computes gradients inside its call, so it runs with gradients enabled",
}


class AutogradMode:
    """The autograd mode that a model runs in. It can be relaxed, but is never tightened again."""

    def __init__(self, trains: bool) -> None:
        self.trains = trains
        self.relaxed_to: Mode | None = None

    @property
    def is_on(self) -> bool:
        """Whether calls run outside inference mode, and so may leave gradients behind."""
        return self.trains or self.relaxed_to is not None

    @property
    def has_gradients(self) -> bool:
        return self.trains or self.relaxed_to == "enable_grad"

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with torch.inference_mode(not self.is_on), torch.set_grad_enabled(self.has_gradients):
            yield

    @contextlib.contextmanager
    def refusing_to_enable_gradients(self) -> Iterator[None]:
        """Context manager that raises an error if the model enables gradients in inference mode.

        It is used for the first call. Inference mode silently ignores enable_grad, so a Jacobian,
        for example, would be all zeros.
        """
        enter = torch.enable_grad.__enter__

        def checked(manager: torch.enable_grad) -> None:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            caller = "" if caller.endswith(".eager_transforms") else caller  # torch.func.grad
            is_torchs_own = (
                caller.startswith("torch._") or compile_internals.is_tracing_for_a_compiler()
            )
            if torch.is_inference_mode_enabled() and not is_torchs_own:
                raise RuntimeError("Gradients cannot be enabled in inference mode.")
            enter(manager)

        torch.enable_grad.__enter__ = checked  # type: ignore[method-assign]
        try:
            yield
        finally:
            torch.enable_grad.__enter__ = enter  # type: ignore[method-assign]

    def relax(self, error: Exception) -> bool:
        """Relaxes the mode if that may fix the error, and returns whether it did."""
        if self.has_gradients or not _AUTOGRADS_DOING.search(str(error)):
            return False
        # A model that enables gradients for itself needs only to be out of inference mode.
        self.relaxed_to = "enable_grad" if self.relaxed_to else "no_grad"
        return True

    def notices(self, name: str) -> list[Notice]:
        if self.relaxed_to is None:
            return []
        message = f"{name} {_REASONS[self.relaxed_to]}."
        return [Notice("autograd_mode", message, "Its time includes autograd's bookkeeping.")]
