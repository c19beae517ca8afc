"""Numbers, times and other values as people write them, in a flag or in a suite file."""

import ast
import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from torchbench_native.errors import UsageError
from torchbench_native.text import nanoseconds_in

TRUTH = dict.fromkeys(["true", "1", "yes", "y", "t"], True)
TRUTH |= dict.fromkeys(["false", "0", "no", "n", "f"], False)
_LONGEST_RANGE = 256
_SECONDS = {"ms": 1e-3, "s": 1, "": 1, "m": 60, "min": 60, "h": 3600}


def switch(text: str, words: Collection[str] = ()) -> bool | str:
    """Parses true, false, or one of the `words`."""
    if text.lower() in words:
        return text.lower()
    if text.lower() not in TRUTH:
        raise ArgumentTypeError(f"{text!r} is neither {' nor '.join(['true', 'false', *words])}")
    return TRUTH[text.lower()]


def integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a whole number") from None


def _range(text: str) -> list[int]:
    """Parses a number, or a range: 8..32/8 adds 8, and 8..32/x2 doubles."""
    if ".." not in text:
        return [integer(text)]
    if not (found := re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})/([xX*]?)(\d{1,18})", text)):
        raise ArgumentTypeError(f"{text!r} is not a range with a step, such as 8..32/8 or 8..32/x2")
    numbers, last, step = [int(found[1])], int(found[2]), int(found[4])
    while numbers[-1] <= last and len(numbers) <= _LONGEST_RANGE + 1:
        numbers.append(numbers[-1] * step if found[3] else numbers[-1] + step)
    if not 1 < len(numbers) <= _LONGEST_RANGE + 1:
        raise ArgumentTypeError(f"the range {text} must have 1 to {_LONGEST_RANGE} sizes")
    return numbers[:-1]


def one_or_list(read: Callable[[str], Any], text: str) -> Any:
    """Parses one value, or a list of them if the text has commas."""
    values = [*dict.fromkeys(read(each.strip()) for each in text.split(",") if each.strip())]
    return values if values[1:] else read(text.strip(", "))


def integers(text: str) -> list[int]:
    if not (parts := text.replace(",", " ").split()):
        raise ArgumentTypeError(f"{text!r} is not a list such as 1,8,32")
    return list(dict.fromkeys(number for part in parts for number in _range(part)))


def seconds(text: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", text)
    if not found or found[2] not in _SECONDS:
        raise ArgumentTypeError(f"{text!r} is not a time such as 10, 500ms or 2m")
    return float(found[1]) * _SECONDS[found[2]]


def nanoseconds(text: str) -> float:
    """Parses a time. The unit is required, because 1 could be a millisecond or a second."""
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(\w+)\s*", text)
    if not found or (scale := nanoseconds_in(found[2])) is None:
        raise ArgumentTypeError(f"{text!r} is not a time with its unit, such as 0.5ms")
    return float(found[1]) * scale


class Bound(NamedTuple):
    """A latency bound: the given percentile must be at most `ns` nanoseconds."""

    percentile: float
    ns: float


def bound(text: str) -> Bound:
    written = text.strip().lower().replace("median", "p50")
    found = re.fullmatch(r"(?:p(\d+\.?\d*)\s*(?:<=|[=<:\s])\s*)?([\d.]+\s*[^\W\d]+)", written)
    if not found:
        raise ArgumentTypeError(f"{text!r} is not a latency bound with a unit, such as p99=50ms")
    percentile, ns = float(found[1] or 99), nanoseconds(found[2])
    if not 50 <= percentile <= 99.99 or not ns:
        raise ArgumentTypeError(f"{text!r} needs a percentile from 50 to 99.99, and a time above 0")
    return Bound(percentile, ns)


def rates(text: str) -> list[float]:
    """Parses a list of rates, in requests per second."""
    parts = text.replace(",", " ").split() or [text]
    if re.search(r"\d,000\b", text):
        raise ArgumentTypeError(
            f"{text!r} is ambiguous: a comma separates two rates, so write 1000"
        )
    try:
        return [*dict.fromkeys(float(each.removesuffix("/s")) for each in parts)]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a rate such as 20, or a list: 10,20") from None


def byte_count(text: str) -> float:
    """Parses a size in bytes. A GB is 10^9 bytes, and a GiB is 2^30."""
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b|b)?\s*", text.lower())
    if not found:
        raise ArgumentTypeError(f"{text!r} is not a size such as 500MB or 8GiB")
    power = "kmgt".index(found[2]) + 1 if found[2] else 0
    return float(found[1]) * math.pow(1024 if found[3] else 1000, power)


def percentage(text: str) -> float:
    """Parses a percentage. A fraction below 2 needs its % sign: 0.05 could mean 5% or 0.05%."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a percentage such as 5%")
    if "%" not in text and value != int(value) and value < 2:
        raise ArgumentTypeError(f"{text} is ambiguous: write it with a percent sign, as in 5%")
    return value / 100


def fraction(text: str) -> float:
    """Parses a fraction, written as 0.99 or as 99%."""
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number such as 0.99") from None


def keyword_arguments(pairs: Sequence[str]) -> dict[str, Any]:
    arguments = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not all(map(str.isidentifier, name.split("."))):
            start = re.split(r"[^\w.-]", pair.strip())[0]  # the rest may be a secret
            cause = f"The --arg that starts with {start!r} cannot be read."
            raise UsageError(cause, "Write --arg NAME=VALUE.")
        literal = {"true": "True", "false": "False", "none": "None", "null": "None"}
        try:
            arguments[name] = ast.literal_eval(literal.get(text.lower(), text))
        except (ValueError, SyntaxError, TypeError):
            arguments[name] = text
    return arguments
