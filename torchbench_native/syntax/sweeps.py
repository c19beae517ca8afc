"""The settings of a sweep, and the lists inside --input: `1x{64,128}x8` and `1x64..1024/x2x8`."""

import itertools
import math
from argparse import ArgumentTypeError
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torchbench_native.errors import UsageError
from torchbench_native.syntax.inputs import LIST_OF_INPUTS
from torchbench_native.syntax.quantities import integers
from torchbench_native.text import storable

MOST_POINTS = 10_000
Label = int | str
UNSET = "unset"  # the label of None in a list


def storable_labels(labels: Mapping[str, Label]) -> dict[str, Label]:
    return {name: storable(e) if isinstance(e, str) else e for name, e in labels.items()}


class Axis(NamedTuple):
    """One thing that varies. Each of its labels stands for a value of one setting."""

    name: str
    setting: str
    values: Mapping[Label, Any]

    @classmethod
    def of(cls, setting: str, values: Sequence[Any]) -> "Axis":
        def label(value: object) -> Label:
            if value is None:
                return UNSET
            is_number = isinstance(value, int) and not isinstance(value, bool)
            text = str(value).lower() if isinstance(value, bool) else str(value)
            return int(text) if is_number else text.removeprefix("torch.")

        if not values:
            raise UsageError(f"The list for {setting} is empty.", "Give at least one value.")
        return cls(setting, setting, {label(each): each for each in values})

    @classmethod
    def of_inputs(cls, inputs: Mapping[Label, Any]) -> "Axis":
        """Inputs by their labels, which count as sizes only if all of them are numbers."""
        if not inputs:
            raise UsageError("The sweep has no inputs.", "Give at least one.")
        if all(isinstance(each, int) for each in inputs):
            return cls("size", "inputs", inputs)
        return cls("input", "inputs", {str(label): each for label, each in inputs.items()})


class Choice(NamedTuple):
    """One point of a sweep."""

    labels: dict[str, Label]  # by the axis's name, without the settings that are not set
    settings: dict[str, Any]

    def refuse_own_inputs(self, candidate: str) -> None:
        """Raises if the inputs are swept, since a candidate with its own would be mislabelled."""
        if self.labels.keys() & {"size", "input"}:
            cause = f"{candidate} has inputs of its own, but the common inputs are swept."
            raise UsageError(cause, "Leave its own out, or compare one size at a time.")


def choices(axes: Sequence[Axis]) -> list[Choice]:
    """Every combination. The last axis changes fastest."""
    if (count := math.prod(len(each.values) for each in axes)) > MOST_POINTS:
        raise UsageError(f"The sweep has {count:,} cases.", f"Use at most {MOST_POINTS:,}.")
    found = {}
    for items in itertools.product(*(each.values.items() for each in axes)):
        pairs = [*zip(axes, items, strict=True)]
        labels = {axis.name: label for axis, (label, _) in pairs if [*axis.values] != [UNSET]}
        settings = {axis.setting: value for axis, (_, value) in pairs}
        # A mode switches compilation on, which must not happen to the uncompiled side of a sweep.
        if settings.get("compile") is False and _is_swept("compile", axes):
            settings["compile_mode"] = None
            if "compile_mode" in labels:
                labels["compile_mode"] = UNSET
        found[tuple(labels.values())] = Choice(labels, settings)
    return [*found.values()]


def _is_swept(setting: str, axes: Sequence[Axis]) -> bool:
    return any(each.setting == setting and len(each.values) > 1 for each in axes)


def _items(written: str) -> list[str]:
    if written.startswith("{"):
        return [each.strip() for each in written[1:-1].split(",") if each.strip()]
    try:
        return [*map(str, integers(written))]
    except ArgumentTypeError as error:
        raise UsageError(f"In --input, {error}.", "Write it as in 64..1024/x2.") from None


def of_inputs(texts: Sequence[str]) -> Axis | None:
    """Returns the inputs at each place in their lists, which advance together, if they have any."""
    parts = [LIST_OF_INPUTS.split(each) for each in texts]
    if not (lists := [_items(written) for own in parts for written in own[1::2]]):
        return None
    if len(set(map(len, lists))) > 1:
        cause = "The lists in --input advance together, but their lengths differ."
        raise UsageError(cause, "Give each list the same number of items.")
    rows, values = [*zip(*lists, strict=True)], dict[Label, list[str]]()
    are_sizes = all(len(set(row)) == 1 and row[0].isdecimal() for row in rows)
    for row in rows:
        items = iter(row)
        inputs = [
            "".join(next(items) if index % 2 else part for index, part in enumerate(own))
            for own in parts
        ]
        values[int(row[0]) if are_sizes else " ".join(inputs)] = inputs
    return Axis.of_inputs(values)
