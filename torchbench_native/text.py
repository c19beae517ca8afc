"""Formats numbers and user-supplied text for display."""

import math
import os
import re
from collections.abc import Callable, Sequence

Writer = Callable[[float], str]

_NANOSECONDS = {"ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}
_SPELLINGS = {
    "ns": ("ns", "nsec", "nanosecond", "nanoseconds"),
    "us": ("us", "\u00b5s", "\u03bcs", "usec", "microsecond", "microseconds"),
    "ms": ("ms", "msec", "millisecond", "milliseconds"),
    "s": ("s", "sec", "secs", "second", "seconds"),
}
_TIME_UNITS = {name: _NANOSECONDS[unit] for unit, names in _SPELLINGS.items() for name in names}
_CONTROL = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def nanoseconds_in(unit: str) -> float | None:
    """Returns the length of a time unit in nanoseconds, or None if `unit` is not a time unit."""
    return _TIME_UNITS.get(unit.strip().lower())


def figure(value: float, digits: int = 4) -> str:
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def time_unit(typical_ns: float) -> tuple[str, float]:
    """The unit that suits a value, and its length in nanoseconds."""
    fitting = [(unit, size) for unit, size in _NANOSECONDS.items() if size <= abs(typical_ns)]
    return fitting[-1] if fitting else ("ns", 1.0)


def time_writer(typical_ns: float, digits: int = 4) -> Writer:
    """Writes durations in the one unit that suits a typical value."""
    unit, scale = time_unit(typical_ns)
    return lambda ns: f"{figure(ns / scale, digits)} {unit}"


def span(low: float, high: float, write: Writer) -> str:
    return f"{write(low).split()[0]} to {write(high)}"


def ratio_bounds(interval: tuple[float, float] | None) -> str:
    return "{:.3f} to {:.3f}".format(*interval) if interval else "no interval"


def duration(ns: float, digits: int = 4) -> str:
    unit, scale = time_unit(ns)
    return f"{figure(ns / scale, digits)} {unit}"


def scaled(count: float, unit: str = "") -> str:
    for prefix, scale in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(count) >= scale:
            return f"{figure(count / scale, 3)} {prefix}{unit}"
    return f"{count:.0f} {unit}".rstrip()


def size(count: float) -> str:
    return scaled(count, "B")


def shape_text(sizes: Sequence[int]) -> str:
    """Formats a shape in the syntax of --input."""
    return "x".join(map(str, sizes)) or "()"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def rounded(count: float) -> int:
    """Rounds an estimated count to two significant digits."""
    return int(float(f"{count:.2g}"))


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def distinct(names: Sequence[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        free, number = name, 1
        while free in taken:
            number += 1
            free = f"{name} ({number})"
        taken[free] = None
    return list(taken)


def storable(text: str | os.PathLike[str]) -> str:
    """Escapes the bytes of a file name that are not valid text, which JSON cannot store."""
    return os.fspath(text).encode("utf-8", "backslashreplace").decode()


def inert(text: str) -> str:
    """Escapes control characters, so that a terminal prints them instead of obeying them."""
    if text.isprintable():  # which saves compiling the pattern
        return text
    return re.sub(_CONTROL, lambda match: match[0].encode("unicode_escape").decode(), text)
