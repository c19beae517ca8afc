"""Computes in 16 bits, under autocast or with the weights converted too."""

from collections.abc import Iterator
from dataclasses import replace

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Stage, Step


def offer(traits: Traits) -> Iterator[Step]:
    # Training in float16 needs a gradient scaler, which cannot be added from outside.
    may_use_float16 = traits.device == "cuda" and traits.phase != "train"
    if traits.dtype != "float32" or not (traits.has_fast_bfloat16 or may_use_float16):
        return
    dtype = "bfloat16" if traits.has_fast_bfloat16 else "float16"
    lines = f'model.forward = torch.autocast("{traits.device}", torch.{dtype})(model.forward)'
    if traits.returns_a_tensor:  # the code after it, such as the loss, stays in float32
        lines += "\nmodel.register_forward_hook(lambda _model, _inputs, output: output.float())"
    autocast = Step(
        "autocast", lines, stage=Stage.CALL, group="precision", lossy=True, suits_compiling=True
    )
    yield autocast
    if traits.phase != "train":  # autocast then only converts the inputs
        yield replace(
            autocast,
            name=dtype,
            lines=f"model.to(torch.{dtype})\n{lines}",
            took_effect=lambda now: now.dtype == dtype,
        )
