"""Checks of settings. Each takes a name and a value, and returns the value or raises an error."""

import math
import os
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torchbench_native.errors import ArgumentError, UsageError, require, require_path

Check = Callable[[str, Any], Any]
MOST_ITERATIONS = 10_000_000
_LONGEST_SECONDS = 1_000_000


def whole(least: int, most: int) -> Check:
    def check(name: str, value: Any) -> Any:
        name = name.replace("_", " ")
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise UsageError(f"{name} is {value!r}.", "Give a whole number.")
        if not least <= value.__index__() <= most:
            raise UsageError(f"{name} is {value}.", f"Give a number from {least} to {most:,}.")
        return value

    return check


def runs(which: str) -> Check:
    def check(_name: str, value: Any) -> Any:
        if isinstance(value, int) and value < 0:  # worded as in PyTorch's benchmark binaries
            raise UsageError(f"Number of {which} runs should be non negative, provided {value}.")
        return whole(0, MOST_ITERATIONS)(f"The number of {which} runs", value)

    return check


def number(name: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise UsageError(f"{name} is {value!r}.", "Give a number.")
    return value


def share(name: str, value: Any, most: float = 1) -> Any:
    number(name, value)
    if not 0 < value <= most:
        raise UsageError(f"{name} is {value:g}.", f"Give a number above 0, and at most {most:,}.")
    return value


def seconds(name: str, value: Any) -> Any:
    return None if value is None else share(name, value, _LONGEST_SECONDS)


def text(name: str, value: Any) -> Any:
    require(name, value, str, "text")
    return value


def path(name: str, value: Any) -> str:
    require_path(name, value)
    return os.fsdecode(value)


def keywords(name: str, value: Any) -> Any:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ArgumentError(f"{name} is {value!r:.80}.", "Give a dict of names and values.")
    return value


def names(name: str, value: Any) -> tuple[str, ...]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(path(name, each) for each in (value if is_several else [value]))


def one_or_several(check: Check) -> Check:
    def check_all(name: str, value: Any) -> tuple[Any, ...]:
        is_several = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(
            dict.fromkeys(check(name, each) for each in (value if is_several else [value]))
        )

    return check_all


def written(read: Callable[[str], Any], example: str) -> Check:
    """Returns a check for a setting that has a unit, which Python callers also give as text."""

    def check(name: str, value: Any) -> Any:
        require(name, value, str, f"text with a unit, such as {example!r}")
        try:
            read(value)
        except ArgumentTypeError as error:
            raise UsageError(f"{name.replace('_', ' ')}: {error}.") from None
        return value

    return check


def text_or_function(name: str, value: Any) -> Any:
    return value if callable(value) else text(name, value)
