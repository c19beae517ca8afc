"""Lets the compiler treat the weights as constants, which it folds and packs in advance."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.models.torch_private import torch_modules
from torchbench_native.tuning.step import Stage, Step


def offer(traits: Traits) -> Iterator[Step]:
    if traits.is_module and traits.phase == "forward" and not traits.is_training:
        line = "inductor_config.freezing = True  # later changes to the weights are ignored"
        imports = (torch_modules.IMPORT_OF_INDUCTOR_CONFIG,)
        yield Step("freezing", line, imports, Stage.AROUND_COMPILED, needs_compiling=True)
