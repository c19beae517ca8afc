"""Selects the forms that `formats` tries. Each runtime's module describes its own forms."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from torchbench_native.errors import UsageError
from torchbench_native.runtimes.forms import Form
from torchbench_native.runtimes.onnx_runtime import EXPORTER
from torchbench_native.runtimes.registry import RUNTIMES

Family = tuple[str, ...]  # the extras that some forms have in common


@dataclass(frozen=True)
class Extra:
    """A variant that `--also` can add."""

    settings: Mapping[str, object]  # for a model that torch runs
    lossy: bool = False  # a lower precision; a form has at most one
    tolerance: float | None = None  # used for a lossy variant without --data


EXTRAS = {
    "channels-last": Extra({"channels_last": True}),
    "bfloat16": Extra({"dtype": "bfloat16"}, lossy=True, tolerance=0.05),
    "autocast": Extra({"autocast": True}, lossy=True),
    "int8": Extra({"int8": True}, lossy=True),
}


def all_forms() -> dict[str, Form]:
    return {form.name: form for runtime in RUNTIMES for form in runtime.forms}


def chosen(words: Sequence[str], known: Collection[str], flag: str) -> list[str]:
    text = ",".join(words).lower().replace("_", "-")
    text = text.replace("bf16", "bfloat16").replace("torchscript", "traced")
    names = text.replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"{unknown[0]!r} is not a valid value for {flag}.", f"Use {', '.join(known)}."
        )
    return [name for name in known if name in names]


def is_lossy(family: Family) -> bool:
    return any(EXTRAS[each].lossy for each in family)


def families(also: Sequence[str]) -> list[Family]:
    """Returns every valid combination of the extras, starting with the empty one."""
    every = (f for size in range(len(also) + 1) for f in itertools.combinations(also, size))
    return [family for family in every if sum(EXTRAS[each].lossy for each in family) <= 1]


def is_torchs(form: str) -> bool:
    """Whether torch runs the form, so that other forms can be made from it."""
    return all_forms()[form].by_torch


def can_be_made(form: Form, family: Family, own_form: str) -> bool:
    if not is_torchs(own_form) and own_form not in (form.name, form.made_from):
        return False
    if form.name == "eager" and own_form != "eager":
        return False
    # torch.compile's forms are made from the original in that family.
    sources = [form, all_forms()[own_form]] if form.suffix is None else [form]
    return all(extra in each.extras for extra in family for each in sources)


def packages_for(form: Form, family: Family, own_form: str) -> list[str]:
    needs = [each for each in form.needs if is_torchs(own_form) or each not in EXPORTER]
    if "int8" in family:
        needs += form.int8_needs
    return needs


def all_packages() -> list[str]:
    return [each for form in all_forms().values() for each in (*form.needs, *form.int8_needs)]


def with_their_sources(only: Sequence[str]) -> list[Form]:
    """Returns the named forms and those that they are made from, or all forms if none is named."""
    forms = all_forms()
    needed = {*only, *(forms[name].made_from for name in only)}
    return [form for name, form in forms.items() if not only or name in needed]
