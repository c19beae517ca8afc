"""Finds the lowest precision that a model computes in, which sets its output tolerance."""

from typing import Any

import torch
from torch.nn.parameter import is_lazy

from torchbench_native.models import trees
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.results.contents import TOLERANCES, Settings

_FIRST_WITH_TF32 = 8  # compute capability
_NAMES = {"bf16": "bfloat16"}


def _for_float32(device: torch.device) -> dict[str, str]:
    """Returns the precision that torch's settings allow for each kind of float32 kernel."""
    backends: Any = torch.backends
    if device.type == "cpu":
        kinds = {"convolutions": backends.mkldnn.conv, "matrix products": backends.mkldnn.matmul}
    elif device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= _FIRST_WITH_TF32:
        kinds = {"convolutions": backends.cudnn.conv, "matrix products": backends.cuda.matmul}
    else:
        kinds = {}
    return {kind: _NAMES.get(e.fp32_precision, e.fp32_precision) for kind, e in kinds.items()}


def settings(
    device: torch.device, model: Runnable, inputs: Arguments, autocast: torch.dtype | None
) -> Settings:
    module, weights = model.module, [each for each in model.tensors if not is_lazy(each)]
    found, lowered = Settings(), _for_float32(device)
    if device.type == "cuda":
        found["tf32"] = (
            " and ".join(kind for kind, own in lowered.items() if own == "tf32") or "off"
        )
        found["cudnn_benchmark"] = bool(torch.backends.cudnn.benchmark)
    floats = [each for each in weights or trees.tensors(inputs) if each.is_floating_point()]
    own = autocast or (max(floats, key=torch.numel).dtype if floats else torch.float32)
    used = [str(own).removeprefix("torch.")]
    if own == torch.float32 and TOLERANCES.keys() & lowered.values():
        layers = module.modules() if module is not None else ()
        may_convolve = not weights or any(each.dim() > 2 for each in weights)
        if not may_convolve and not any(isinstance(each, torch.nn.RNNBase) for each in layers):
            del lowered["convolutions"]
        used = [*lowered.values()]
    if coarse := TOLERANCES.keys() & used:
        found["computes_in"] = max(sorted(coarse), key=TOLERANCES.__getitem__)
    return found
