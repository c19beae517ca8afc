"""Gives the KV cache a fixed shape, so that one compiled graph decodes every token."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Stage, Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.phase == "generate" and traits.attention is not None:
        yield Step(
            "static_cache",
            'model.generation_config.cache_implementation = "static"',
            stage=Stage.CALL,
            settings={"cache": "static"},
            needs_compiling=True,
        )
