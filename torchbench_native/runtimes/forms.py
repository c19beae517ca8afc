"""Describes the forms that `formats` can turn a model into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torchbench_native.models.inputs.input_values import Arguments

# For each example, its NumPy arrays in the order of the inputs.
Calibration = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Job:
    """A module that is to be written as a file."""

    module: Any
    example: Arguments
    path: str
    any_threads: bool  # the thread count may change later
    free_dims: Sequence[Sequence[int]]  # the dynamic dimensions of each example tensor
    input_names: Sequence[str]
    output_names: Sequence[str]


@dataclass(frozen=True)
class Deployment:
    """How a form was run, from which code that runs it the same way is generated."""

    path: str
    threads: int
    torch: str  # the torch version
    parameters: Sequence[str]  # the parameters of the generated `run`
    extras: Sequence[str] = ()  # the options of --also that were applied
    is_converted: bool = False  # whether the file already has those extras applied
    device: str = "cpu"
    provider: str | None = None
    any_lengths: bool = False
    imports: Sequence[str] = ()  # modules that define its operators
    libraries: Sequence[str] = ()
    # The remaining fields apply when `model` is the user's own object.
    is_module: bool = True
    method: str | None = None


_CHANGES = {
    "channels-last": ["model = model.to(memory_format=torch.channels_last)"],
    "bfloat16": ["model = model.to(torch.bfloat16)"],
    "int8": [
        "from torchao import quantization",
        "config = quantization.Int8DynamicActivationInt8WeightConfig()",
        "quantization.quantize_(model, config)",
    ],
}
_OF_INPUTS = {"channels-last": "in channels_last", "bfloat16": "in bfloat16"}


def own_model(how: Deployment) -> list[str]:
    """Returns the lines that set up the user's own model, for a form that has no file."""
    if not how.is_module:
        return ["# `model` is your own."]
    return [f"model = model.to({how.device!r}).eval()  # your own"]


def torch_usage(how: Deployment, *loading: str, compiles: bool = False) -> list[str]:
    """Returns the code that runs a torch form. `loading` holds the lines that define `model`."""
    lines = ["import torch", *(f"import {each}" for each in how.imports)]
    lines += [f"torch.ops.load_library({each!r})" for each in how.libraries]
    lines += [f"torch.set_num_threads({how.threads})", *loading]
    if not how.is_converted:
        lines += [line for extra in how.extras for line in _CHANGES.get(extra, ())]
    if how.method:
        lines.append(f"model = model.{how.method}")
    if compiles:
        lines.append(f"model = torch.compile(model{', dynamic=True' if how.any_lengths else ''})")
    lines.append("@torch.inference_mode()")
    if "autocast" in how.extras:
        lines.append(f"@torch.autocast({how.device.partition(':')[0]!r})")
    needs = [_OF_INPUTS[each] for each in how.extras if each in _OF_INPUTS]
    needs += [] if how.device == "cpu" else [f"on {how.device}"]
    parameters, remark = ", ".join(how.parameters), f"  # {', '.join(needs)}" if needs else ""
    return [*lines, f"def run({parameters}):{remark}", f"    return model({parameters})"]


@dataclass(frozen=True)
class Form:
    """One build of a model.

    It is made by `convert`, by `translate`, or by the process running it.
    """

    name: str
    made_from: str | None = None  # None means the original, if torch runs that
    suffix: str | None = None
    convert: Callable[[Job], object] | None = None
    usage: Callable[[Deployment], list[str]] | None = None  # lines that define `run`
    # These two take the source file's path and the path to write.
    translate: Callable[[str, str], None] | None = None
    quantize: Callable[[str, str, Calibration], None] | None = None
    weights_suffix: str | None = None  # the suffix of its separate weights file, if it may have one
    tensors_only: bool = False  # whether it takes and returns only tensors
    # Which sizes `convert` leaves dynamic: none, the lengths that vary in --data, or all that can
    # be.
    frees: Literal["nothing", "data", "all"] = "nothing"
    extras: tuple[str, ...] = ("channels-last", "bfloat16")  # the options of --also that apply
    for_this_machine: bool = False
    by_torch: bool = True  # torch runs it
    needs: tuple[str, ...] = ()  # required packages; if any is missing, it is tried only on request
    int8_needs: tuple[str, ...] = ()
