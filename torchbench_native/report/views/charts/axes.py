"""Where values lie along an axis, as percentages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torchbench_native.text import nanoseconds_in, scaled, time_unit

_LOGARITHMIC_FROM = 8


@dataclass(frozen=True)
class Unit:
    """An axis's display unit, and its size in the values' own unit."""

    name: str
    size: float

    @classmethod
    def suiting(cls, typical: float, unit: str) -> Unit:
        if (nanoseconds := nanoseconds_in(unit)) is None:
            return cls(unit, 1)
        name, size = time_unit(typical * nanoseconds)
        return cls(name, size / nanoseconds)


@dataclass(frozen=True)
class Axis:
    """A range of values, laid over 0% to 100%."""

    low: float
    high: float
    unit: Unit
    logarithmic: bool = False
    marks: Sequence[float] = ()  # where the ticks go, if not at round numbers

    @classmethod
    def over(cls, low: float, high: float, unit: Unit, logarithmic: bool = False) -> Axis:
        """Returns an axis over a range plus a margin. It is logarithmic if the range is wide."""
        if low > 0 and (logarithmic or high > _LOGARITHMIC_FROM * low):
            margin = max((high / low) ** 0.04, 1.001)
            return cls(low / margin, high * margin, unit, True)
        margin = 0.04 * (high - low) or 0.01 * abs(high) or 1
        return cls(max(low - margin, 0) if low >= 0 else low - margin, high + margin, unit)

    def places(self, values: Any) -> Any:
        """Returns the values' positions in per cent, clipped to the axis."""
        import numpy  # only here, because importing it would double the time of `parse`

        scale = numpy.log if self.logarithmic else numpy.asarray
        low, high = scale(self.low), scale(self.high)
        return 100 * (scale(numpy.clip(values, self.low, self.high)) - low) / (high - low)

    def at(self, value: float) -> float:
        return round(float(self.places(value)), 2)

    def between(self, low: float, high: float) -> str:
        """The style of a horizontal bar."""
        return f"left:{self.at(low)}%;width:{self.at(high) - self.at(low):.2f}%"

    @property
    def ticks(self) -> list[tuple[float, str]]:
        low, high = self.low / self.unit.size, self.high / self.unit.size
        if self.marks:
            values = list(self.marks)
        elif self.logarithmic and high > 4 * low:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            leading = (1, 2, 5) if high < 200 * low else (1,)
            values = [digit * 10.0**power for power in powers for digit in leading]
        else:
            power = 10 ** math.floor(math.log10((high - low) / 6))
            step = next(power * each for each in (1, 2, 5, 10) if (high - low) / power / each <= 6)
            values = [step * i for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [
            (self.at(v * self.unit.size), f"{v:,.10g}" if abs(v) < 1e5 else scaled(v))
            for v in values
            if low <= v <= high
        ]
