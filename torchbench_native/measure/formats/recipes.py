"""The forms that a model can take. models/conversions.py builds those that have a suffix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchbench_native.errors import UsageError


@dataclass(frozen=True)
class Recipe:
    made_from: str | None = None  # None is the original, whatever form that has
    suffix: str | None = None  # without one, it is made in the process that runs it
    tensors_only: bool = False  # in and out
    for_this_machine: bool = False


RECIPES = {
    "eager": Recipe(),
    "traced": Recipe(None, ".pt", tensors_only=True),
    "frozen": Recipe("traced", ".pt"),
    "lite": Recipe("traced", ".ptl"),
    "flatbuffer": Recipe("traced", ".ff"),
    "export": Recipe(None, ".pt2", tensors_only=True),
    "compile": Recipe("export"),  # or the eager model, where there is one
    "aoti": Recipe("export", ".pt2", for_this_machine=True),
    "aoti-frozen": Recipe("export", ".pt2", for_this_machine=True),
    "executorch": Recipe("export", ".pte"),
}
# The form that each kind of original already is.
ORIGINALS = {
    "python": "eager",
    "pickled_module": "eager",
    "torchscript": "traced",
    "export": "export",
}
# What `--also` may add: the settings, and the difference in the outputs that they must cause.
EXTRAS: dict[str, tuple[dict[str, object], float]] = {
    "channels-last": ({"channels_last": True}, 0),
    "bfloat16": ({"dtype": "bfloat16"}, 0.05),
}


def _chosen(words: str | Sequence[str], known: Sequence[str], flag: str) -> list[str]:
    text = words if isinstance(words, str) else ",".join(words)
    names = (
        text.lower()
        .replace("_", "-")
        .replace("bf16", "bfloat16")
        .replace("torchscript", "traced")
        .replace(",", " ")
        .split()
    )
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"{flag} does not know {unknown[0]!r}.", f"Use {', '.join(known)}.")
    return [name for name in known if name in names]


@dataclass(frozen=True)
class Wishes:
    forms: Sequence[str]  # all, if none is named
    extras: Sequence[str]
    threads: Sequence[int | None]
    tolerance: float | None

    def with_their_sources(self) -> list[str]:
        sources = {RECIPES[form].made_from for form in self.forms}
        return [form for form in RECIPES if not self.forms or form in {*self.forms, *sources}]

    @classmethod
    def of(
        cls,
        only: Sequence[str],
        also: Sequence[str],
        threads: Sequence[int | None],
        tolerance: float | None,
    ) -> Wishes:
        forms, extras = _chosen(only, [*RECIPES], "--only"), _chosen(also, [*EXTRAS], "--also")
        return cls(forms, extras, threads, tolerance)
