"""Tells when a loss has turned NaN. It looks between blocks, so that no step waits for it."""

import torch

from torchbench_native.results.notices import Notice


class LossWatch:
    """`steps` counts those that it has looked at."""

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
        message = f"The loss of {self._name} turned NaN or infinite, "
        message += f"at step {before + finite.index(False) + 1}."
        advice = "A broken model may run at another speed. Lower the learning rate, as in "
        advice += "--optimizer adamw,lr=1e-6; or use real data, or bfloat16 for float16."
        return [Notice("nan_loss", message, advice)]
