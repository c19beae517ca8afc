"""Stores the weights as int8. Decoding is memory-bound, so it gains from reading fewer bytes."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.inference.int8 import LEAST_SHARE, by_torchao
from torchbench_native.tuning.step import Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.phase == "generate" and traits.has_torchao and traits.linear_share >= LEAST_SHARE:
        yield by_torchao("int8_weights", "Int8WeightOnlyConfig", traits)
