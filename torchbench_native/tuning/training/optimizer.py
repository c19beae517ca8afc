"""Updates all the weights in one kernel, or in a few."""

from collections.abc import Iterator
from functools import partial

from torchbench_native.models.changes import Traits
from torchbench_native.tuning.step import Step


def _is_set(kind: str, traits: Traits) -> bool:
    return bool(traits.optimizer.get(kind))


def offer(traits: Traits) -> Iterator[Step]:
    if traits.phase != "train" or traits.optimizer.get("fused"):
        return
    for kind in ("foreach", "fused"):
        if kind in traits.optimizer and not traits.optimizer[kind]:
            # torch refuses an optimiser that is both.
            cleared = {name: None for name, is_set in traits.optimizer.items() if is_set}
            yield Step(
                f"{kind}_optimizer",
                optimizer={kind: True, **cleared},
                took_effect=partial(_is_set, kind),
                group="optimizer",
            )
