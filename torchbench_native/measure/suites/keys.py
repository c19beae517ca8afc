"""The keys of a suite file, which are the commands' flags, and how each one's value is read."""

from __future__ import annotations

import difflib
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.measure.plan import MOST_ITERATIONS, Plan
from torchbench_native.measure.workers import interpreter
from torchbench_native.models import quantities
from torchbench_native.models.input_syntax import dtype_named, parse_inputs
from torchbench_native.models.spec import ALLOCATORS, DEVICE, LIMITS, ModelFile, whole_number

Reader = Callable[[Any], Any]


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{value!r} is not text.", "Write one value, in double quotes.")
    return value.strip()


def _scalar(read: Callable[[str], Any]) -> Reader:
    """8 and "8" are the same."""
    return lambda value: read(str(value).strip())


def _each(read: Reader, separator: str | None = None) -> Reader:
    def read_all(value: Any) -> list[Any]:
        items = value if isinstance(value, list) else [value]
        if separator and isinstance(value, str):
            items = [part for part in value.split(separator) if part.strip()]
        if not items:
            raise UsageError("The list is empty.", "Give a value, or leave the key out.")
        return list(dict.fromkeys(map(read, items)))

    return read_all


def _one_of(*choices: str) -> Reader:
    def read(value: Any) -> str:
        if (word := _text(value).lower()) not in choices:
            raise UsageError(f"{value!r} is not known.", f"Use one of {', '.join(choices)}.")
        return word

    return read


def _limited(setting: str) -> Reader:
    def read(value: Any) -> int:
        number = quantities.integer(str(value))
        whole_number("It", number, *{**LIMITS, "iter": (1, MOST_ITERATIONS)}[setting])
        return number

    return read


def _planned(field: str, read: Callable[[str], Any]) -> Reader:
    return lambda value: getattr(Plan(**{field: read(str(value))}), field)


def _device(value: Any) -> str:
    if not DEVICE.fullmatch(name := _text(value).lower()):
        raise UsageError(f"{value!r} is no device.", "Use cpu, cuda or cuda:1, say.")
    return name


def _call(value: Any) -> tuple[str, ...]:
    texts = tuple(map(_text, value if isinstance(value, list) else [value]))
    parse_inputs(texts)
    return texts


def _calls(value: Any) -> list[tuple[str, ...]]:
    calls: list[tuple[str, ...]] = _each(_call)(value)
    flat = isinstance(value, list) and not any(isinstance(item, list) for item in value)
    if flat and len({tuple(parse_inputs(call).kwargs) for call in calls}) > 1:
        raise UsageError(
            "These could be the arguments of one call, or a case each.",
            'Write [["a", "b"]] for one call, or [["a"], ["b"]] for two cases.',
        )
    return calls


def _checkpoint(value: Any) -> str:
    ModelFile.at(path := _text(value))
    return path


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{value!r} is not a table.", "Write arg = {NAME = VALUE}.")
    return value


_SWITCHES = ("train", "optimize", "compile", "flush_l2", "mmap", "allow_pickle")
AXES: dict[str, Reader] = {
    "measure": _each(_one_of("run", "load", "cold", "count", "profile"), ","),
    "input": _calls,
    "batch_size": _each(_limited("batch_size"), ","),
    "threads": _each(_limited("threads"), ","),
    "dtype": _each(lambda value: dtype_named(_text(value), floating=True), ","),
    "device": _each(_device, ","),
}
EFFORT: dict[str, Reader] = {
    "iter": _limited("iter"),
    "warmup": _planned("warmup", quantities.integer),
    "processes": _planned("processes", quantities.integer),
    "max_time": _planned("max_time", quantities.seconds),
    "timeout": _planned("timeout", quantities.seconds),
    "precision": _planned("precision", quantities.percentage),
    "margin": _planned("margin", quantities.percentage),
}
OPENING: dict[str, Reader] = {
    **dict.fromkeys(_SWITCHES, _scalar(quantities.boolean)),
    "runtime": _text,
    "checkpoint": _checkpoint,
    "python": lambda value: interpreter(_text(value)),
    **dict.fromkeys(("import", "library"), _each(_text)),
    "seed": _limited("seed"),
    "allocator": _one_of(*ALLOCATORS),
    "arg": _table,
}
SHARED = AXES | EFFORT | OPENING
OF_A_MODEL = SHARED | dict.fromkeys(("path", "name", "against"), _text)


def read_table(
    table: Mapping[str, Any], known: Mapping[str, Reader], place: str, mistakes: list[str]
) -> dict[str, Any]:
    values = {}
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_")
        try:
            if key not in known:
                near = difflib.get_close_matches(key, [*known, "model"], 1)
                hint = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(known)}."
                if key in OF_A_MODEL:
                    hint = "Put it under a [[model]] line."
                elif key == "model" or (isinstance(value, dict) and not near):
                    hint = (
                        "Each model is a [[model]] table with a path; shared keys go above those."
                    )
                raise UsageError("There is no such key here.", hint)
            if key in values:
                raise UsageError("It is given twice.", "Keep one.")
            values[key] = known[key](value)
        except (UsageError, ArgumentTypeError) as error:
            mistakes.append(f"{place}{written}: {str(error).removesuffix('.')}.".replace("?.", "?"))
    return values
