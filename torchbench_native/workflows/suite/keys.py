"""The keys of a suite file, which are the commands' flags, and how each one's value is read."""

import difflib
import functools
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.options import MODEL_GROUPS, Option, StoppingOptions, options_in
from torchbench_native.processes.worker import interpreter
from torchbench_native.results.workloads import WORKLOADS
from torchbench_native.runtimes.shards import weights_file
from torchbench_native.syntax import checks, quantities
from torchbench_native.syntax.inputs import parse_inputs

_DEVICE = re.compile(r"(cpu|cuda|xpu|mps|mtia|hpu|npu|meta)(:\d+)?")
_check_iterations = checks.whole(1, checks.MOST_ITERATIONS)
Reader = Callable[[Any], Any]


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{value!r} is not text.", "Write one value, in double quotes.")
    return value.strip()


def _each(read: Reader, separator: str | None = None) -> Reader:
    def read_all(value: Any) -> list[Any]:
        items = value if isinstance(value, list) else [value]
        if separator and isinstance(value, str):
            items = [part for part in value.split(separator) if part.strip()]
        if not items:
            raise UsageError("The list is empty.", "Give a value, or leave the key out.")
        return list(dict.fromkeys(map(read, items)))

    return read_all


def _one_of(choices: Sequence[str], value: Any) -> str:
    if (word := _text(value).lower()) not in choices:
        raise UsageError(f"{value!r} is not known.", f"Use one of {', '.join(choices)}.")
    return word


def _measure(value: Any) -> str:
    return _one_of([*(each.kind for each in WORKLOADS), "count", "profile"], value)


def _device(value: Any) -> str:
    if not _DEVICE.fullmatch(name := _text(value).lower()):
        raise UsageError(
            f"{value!r} is not a valid device.", "Use a device such as cpu, cuda or cuda:1."
        )
    return name


def _call(value: Any) -> tuple[str, ...]:
    texts = tuple(map(_text, value if isinstance(value, list) else [value]))
    parse_inputs(texts)
    return texts


def _calls(value: Any) -> list[tuple[str, ...]]:
    calls: list[tuple[str, ...]] = _each(_call)(value)
    flat = isinstance(value, list) and not any(isinstance(item, list) for item in value)
    if flat and len({tuple(parse_inputs(call).kwargs) for call in calls}) > 1:
        cause = "These could be the arguments of one call, or separate cases."
        raise UsageError(cause, 'Write [["a", "b"]] for one call, or [["a"], ["b"]] for two cases.')
    return calls


def _checkpoint(value: Any) -> str:
    weights_file(path := _text(value))
    return path


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{value!r} is not a table.", "Write arg = {NAME = VALUE}.")
    return value


def _as_its_flag(option: Option, value: Any) -> Any:
    """Parses and checks a value as its flag would, so that 8 and "8" are the same."""
    if option.choices:
        return _one_of(option.choices, value)
    read = option.read
    if isinstance(option.default, bool):
        read = functools.partial(quantities.switch, words=option.words)
    found = _text(value) if read is str else read(str(value).strip())
    return option.check("It", found) if option.check else found


def _key(option: Option) -> str:
    return option.flag.replace("-", "_")


MODEL_OPTIONS = {_key(each): each for each in options_in(*MODEL_GROUPS) if not each.only_a_flag}
EFFORT = {_key(each): each for each in options_in(StoppingOptions) if not each.only_a_flag}
_ALIASES = {each.alias: key for key, each in MODEL_OPTIONS.items() if each.alias}
# The keys whose listed values are combined into cases, in this order.
AXES = ("input", "batch_size", "seq_len", "threads", "dtype", "device")
# Readers for keys whose syntax differs from the flag's, or that can be checked earlier.
_OWN_READERS: dict[str, Reader] = {
    "arg": _table,
    "checkpoint": _checkpoint,
    "device": _device,
    "import": _each(_text),
    "iter": lambda value: _check_iterations("It", quantities.integer(str(value))),
    "library": _each(_text),
    "python": lambda value: interpreter(_text(value)),
}


def _reader(key: str, option: Option) -> Reader:
    read = _OWN_READERS.get(key) or functools.partial(_as_its_flag, option)
    return _each(read, ",") if key in AXES else read


SHARED: dict[str, Reader] = {"measure": _each(_measure, ",")}
SHARED |= {key: _reader(key, option) for key, option in (MODEL_OPTIONS | EFFORT).items()}
SHARED["input"] = _calls
OF_A_MODEL = SHARED | dict.fromkeys(("path", "command", "name", "against"), _text)


def is_used(key: str, measure: str) -> bool:
    """Whether a measure uses a key. Unused keys do not multiply its cases."""
    option = (MODEL_OPTIONS | EFFORT)[key]
    idle = option.only_for == ("calls" if measure == "load" else "loads")
    return not idle and option.suits(measure)


def _hint(key: str, value: Any, known: Collection[str]) -> str:
    """Returns advice for an unknown key."""
    if key in OF_A_MODEL:
        return "Put it under a [[model]] line."
    near = difflib.get_close_matches(key, [*known, "model"], 1)
    if key == "model" or (isinstance(value, dict) and not near):
        return "Each model is a [[model]] table with a path; shared keys go above those."
    return f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(known)}."


def read_table(
    table: Mapping[str, Any], known: Mapping[str, Reader], place: str, mistakes: list[str]
) -> dict[str, Any]:
    values = {}
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_")
        key = _ALIASES.get(key, key)
        try:
            if key not in known:
                raise UsageError("There is no such key here.", _hint(key, value, known))
            if key in values:
                raise UsageError("It is given twice.", "Keep one.")
            values[key] = known[key](value)
        except (UsageError, ArgumentTypeError) as error:
            mistakes.append(f"{place}{written}: {str(error).removesuffix('.')}.".replace("?.", "?"))
    return values
