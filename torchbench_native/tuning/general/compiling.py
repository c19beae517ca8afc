"""Compiles the forward pass, which fuses operators and removes Python's overhead."""

from collections.abc import Iterator

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.inference import freezing
from torchbench_native.tuning.step import Stage, Step


def compiled(name: str, mode: str | None = None) -> Step:
    arguments = f', mode="{mode}"' if mode else ""
    return Step(
        name,
        f"model.forward = torch.compile(model.forward{arguments})",
        stage=Stage.COMPILE,
        took_effect=lambda now: now.compiled_graphs > 0,
        group="compile",
        compiles=True,
    )


def offer(traits: Traits) -> Iterator[Step]:
    if traits.is_module and not traits.compiled_graphs:
        yield compiled("compile")
        # On a CPU, the mode's own matrix kernels need frozen weights.
        if traits.device != "cpu" or any(freezing.offer(traits)):
            yield compiled("compile_max_autotune", "max-autotune")
