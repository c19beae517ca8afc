"""A module that is ours to cast, move or load weights into."""

import copy

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis, torch_private


def independent_copy(module: torch.nn.Module) -> torch.nn.Module:
    try:
        if isinstance(module, torch.jit.ScriptModule):
            # A deep copy would share the executor, and so the plan that it has settled on.
            return torch_private.reloaded(module)
        # weight_norm leaves computed tensors on a module, which deepcopy refuses.
        computed = {
            id(value): value.detach().clone()
            for each in module.modules()
            for value in vars(each).values()
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        return copy.deepcopy(module, computed)
    except Exception as error:
        raise UsageError(
            f"These settings need a copy of the model, which failed ({diagnosis.gist(error)}).",
            "Convert it yourself, and leave the settings out.",
        ) from error
