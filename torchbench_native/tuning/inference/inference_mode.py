"""Turns autograd off in a script that only infers. A named model is always timed without it."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Stage, Step

STEP = Step(
    "inference_mode",
    "model.forward = torch.inference_mode()(model.forward)",
    stage=Stage.AROUND_COMPILED,
)


def offer(traits: Traits) -> Iterator[Step]:
    if traits.is_script and traits.phase != "train" and traits.tracks_gradients:
        yield STEP
