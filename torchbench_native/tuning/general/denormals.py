"""Treats denormal numbers as zero. Arithmetic on them is many times slower on some CPUs."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.device == "cpu":
        yield Step("flush_denormals", "torch.set_flush_denormal(True)")
