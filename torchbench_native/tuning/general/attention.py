"""Switches a transformers model to another implementation of attention."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Stage, Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.attention in ("eager", "sdpa"):
        other = "sdpa" if traits.attention == "eager" else "eager"
        yield Step(
            f"{other}_attention",
            f'model.set_attn_implementation("{other}")',
            stage=Stage.STRUCTURE,
            took_effect=lambda now: now.attention == other,
            findings=("manual_attention",),
        )
