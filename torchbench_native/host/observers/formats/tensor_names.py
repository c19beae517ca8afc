"""Names for a model's tensors, for the forms that take and return them by name."""

import re
from typing import Any

from torchbench_native.models import outputs, trees
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]


def argument_names(model: Runnable, given: Arguments) -> list[str]:
    known = model.parameters[: len(given.args)]
    unknown = [f"input_{index}" for index in range(len(known), len(given.args))]
    return [*known, *unknown, *given.kwargs]


def input_names(model: Runnable, given: Arguments) -> list[str]:
    """Returns a name for each distinct input tensor."""
    names: dict[int, str] = {}
    values = [*given.args, *given.kwargs.values()]
    for name, value in zip(argument_names(model, given), values, strict=True):
        tensors = trees.tensors(value)
        for tensor, own in zip(tensors, _numbered(name, len(tensors)), strict=True):
            names.setdefault(id(tensor), own)
    return [*names.values()]


def output_names(model: Runnable, output: Any) -> list[str]:
    paths = [re.sub(r"\W+", "_", path).strip("_") for path in outputs.results_by_path(output)]
    if len(model.output_names) == len(paths):
        return [*model.output_names]
    are_names = all(path[:1].isalpha() for path in paths) and len(set(paths)) == len(paths)
    return paths if are_names else _numbered("output", len(paths))
