"""Has the loader put batches in page-locked memory, which the GPU copies faster."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.device == "cuda" and traits.loader and not traits.loader["pin_memory"]:
        yield Step(
            "pin_memory",
            loader={"pin_memory": True},
            took_effect=lambda now: bool(now.loader["pin_memory"]),
            findings=("data_wait",),
        )
