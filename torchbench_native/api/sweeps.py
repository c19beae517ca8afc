"""Turns lists among a call's arguments into the points of a sweep."""

from collections.abc import Iterable, Mapping
from typing import Any

from torchbench_native.errors import require
from torchbench_native.options import MODEL_GROUPS, options_in
from torchbench_native.syntax import sweeps
from torchbench_native.syntax.inputs import are_shapes, is_sentence
from torchbench_native.syntax.sweeps import Axis, Choice, Label

_SWEPT = {each.name for each in options_in(*MODEL_GROUPS) if each.takes_a_list or each.swept_by}


class Sweep:
    """Several inputs, to be measured one after another. Pass it as `inputs`.

    Give a dictionary from each size to its inputs, to get a curve, or else a list of inputs.
    """

    def __init__(self, inputs: Mapping[Label, object] | Iterable[object]) -> None:
        require("A Sweep", inputs, Iterable, "a dictionary or a list of inputs")
        if isinstance(inputs, Mapping):
            self.inputs = {k if isinstance(k, int) else str(k): v for k, v in inputs.items()}
        else:
            numbered = enumerate(inputs, start=1)
            self.inputs = {e if isinstance(e, str) else f"input {n}": e for n, e in numbered}


def _of_inputs(inputs: object) -> Axis | None:
    if isinstance(inputs, Sweep):
        return Axis.of_inputs(inputs.inputs)
    texts = (inputs,) if isinstance(inputs, str) else inputs
    if type(texts) is not tuple or not all(isinstance(each, str) for each in texts):
        return None
    if (found := sweeps.of_inputs(texts)) is None:
        return None
    if isinstance(inputs, str) and not any(is_sentence(own[0]) for own in found.values.values()):
        return found._replace(values={label: own[0] for label, own in found.values.items()})
    if not all(map(are_shapes, found.values.values())):  # they are sentences
        return None
    return found._replace(values={label: tuple(own) for label, own in found.values.items()})


def choices(inputs: object, settings: Mapping[str, Any]) -> list[Choice]:
    """The points, each with all its settings and its `inputs`. Without a list there is one."""
    lists = {k: v for k, v in settings.items() if isinstance(v, list | tuple | range)}
    axes = [Axis.of(name, own) for name, own in lists.items() if name in {*_SWEPT, "prompt_len"}]
    axes = [e._replace(name="seq_len") if e.name == "prompt_len" else e for e in axes]
    found = sweeps.choices([*filter(None, [_of_inputs(inputs)]), *axes])
    return [e._replace(settings={"inputs": inputs, **settings, **e.settings}) for e in found]
