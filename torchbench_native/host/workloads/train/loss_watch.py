"""Detects a loss that has become NaN. It checks between blocks, so that no step waits for it."""

import torch

from torchbench_native.results.notices import Notice


class LossWatch:
    """Collects losses, and checks that they are finite. `steps` counts those checked so far."""

    def __init__(self, model_name: str) -> None:
        self._name, self._unseen, self._has_told = model_name, list[torch.Tensor](), False
        self.steps = 0

    def add(self, loss: torch.Tensor) -> torch.Tensor:
        self._unseen.append(loss)
        return loss

    def look(self) -> list[Notice]:
        finite = [bool(each.isfinite().all()) for each in self._unseen]
        before, self.steps, self._unseen = self.steps, self.steps + len(finite), []
        if all(finite) or self._has_told:
            return []
        self._has_told = True
        message = f"The loss of {self._name} became NaN or infinite "
        message += f"at step {before + finite.index(False) + 1}."
        advice = "A diverged model may run at a different speed. Lower the learning rate, as in "
        advice += "--optimizer adamw,lr=1e-6, use real data, or use bfloat16 instead of float16."
        return [Notice("nan_loss", message, advice)]
