"""Replays the compiled kernels as a CUDA graph, with one launch for all of them."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.general.compiling import compiled
from torchbench_native.tuning.step import Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.device == "cuda" and traits.is_module and not traits.compiled_graphs:
        yield compiled("cuda_graphs", "reduce-overhead")
