"""Which forms `formats` is to try. Each runtime's file describes its own."""

from collections.abc import Collection, Sequence

from torchbench_native.errors import UsageError
from torchbench_native.runtimes.interface import Form
from torchbench_native.runtimes.registry import RUNTIMES

# What `--also` may add: the settings, and the difference in the outputs that they must cause.
EXTRAS: dict[str, tuple[dict[str, object], float]] = {
    "channels-last": ({"channels_last": True}, 0),
    "bfloat16": ({"dtype": "bfloat16"}, 0.05),
}


def all_forms() -> dict[str, Form]:
    return {form.name: form for runtime in RUNTIMES for form in runtime.forms}


def chosen(words: Sequence[str], known: Collection[str], flag: str) -> list[str]:
    text = ",".join(words).lower().replace("_", "-")
    text = text.replace("bf16", "bfloat16").replace("torchscript", "traced")
    names = text.replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"{flag} does not know {unknown[0]!r}.", f"Use {', '.join(known)}.")
    return [name for name in known if name in names]


def with_their_sources(only: Sequence[str]) -> list[Form]:
    """All forms, if none is named."""
    forms = all_forms()
    needed = {*only, *(forms[name].made_from for name in only)}
    return [form for name, form in forms.items() if not only or name in needed]
