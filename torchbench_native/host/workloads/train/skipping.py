"""Detects models that may skip layers in some steps, as LayerDrop and routed experts do."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_STEPS_WATCHED = 3
# These hand a tensor's values to Python, which can then branch on them.
_READS = {"__bool__", "__int__", "__float__", "__index__", "__contains__", "item", "tolist"}
_READS |= {"numpy", "equal", "allclose", "is_nonzero", "nonzero", "unique", "argwhere"}


class _ValueReads(TorchFunctionMode):
    """Notes whether any tensor's values were read."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= getattr(func, "__name__", "") in _READS
        return func(*args, **kwargs or {})


def _python_state(module: torch.nn.Module) -> list[object]:
    """Returns other state that a branch may depend on: non-torch random states, and counters."""
    numpy = sys.modules.get("numpy.random")
    values = (value for each in module.modules() for value in vars(each).values())
    numbers = [each for each in values if isinstance(each, int | float)]
    return [random.getstate(), numpy and pickle.dumps(numpy.get_state()), numbers]


def may_skip_weights(
    module: torch.nn.Module, next_pass: Callable[[], Callable[[], torch.Tensor]]
) -> bool:
    """Whether some steps may leave some weights without a gradient.

    `next_pass` fetches a batch, and returns the function that computes its loss. A rare skip would
    not show in a few steps, so this also looks for anything that could trigger one.
    """
    weights = [each for each in module.parameters() if each.requires_grad]
    found = False
    for _ in range(_STEPS_WATCHED):
        forward = next_pass()
        before = _python_state(module)
        with _ValueReads() as reads:
            loss = forward()
        found |= reads.seen or _python_state(module) != before
        loss.backward()
        found |= any(each.grad is None for each in weights)
        module.zero_grad()
    return found
