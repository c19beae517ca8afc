"""Stores images with their channels innermost, which convolutions prefer."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Stage, Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.has_image_weights and not traits.is_channels_last:
        yield Step(
            "channels_last",
            "model.to(memory_format=torch.channels_last)",
            stage=Stage.WEIGHTS,
            took_effect=lambda now: now.is_channels_last,
        )
