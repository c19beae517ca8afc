"""What a runtime says of each form that `formats` can turn a model into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torchbench_native.models.inputs.input_values import Arguments

# For each example, NumPy's arrays in the order of the inputs.
Calibration = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Job:
    """A module that is to be written as a file."""

    module: Any
    example: Arguments
    path: str
    any_threads: bool  # the thread count may change later
    free_dims: Sequence[Sequence[int]]  # for each of the example's tensors, those of any size
    input_names: Sequence[str]
    output_names: Sequence[str]


@dataclass(frozen=True)
class Deployment:
    """How a form was run, for the lines of code that run it in the same way."""

    path: str
    threads: int
    torch: str  # its release
    parameters: Sequence[str]  # of `run`
    extras: Sequence[str] = ()  # of --also
    is_converted: bool = False  # its file has those extras already
    device: str = "cpu"
    provider: str | None = None
    any_lengths: bool = False
    imports: Sequence[str] = ()  # modules that define its operators
    libraries: Sequence[str] = ()
    # Of a `model` that is the user's own:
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
    """For a form that has no file."""
    if not how.is_module:
        return ["# `model` is your own."]
    return [f"model = model.to({how.device!r}).eval()  # your own"]


def torch_usage(how: Deployment, *loading: str, compiles: bool = False) -> list[str]:
    """`loading` makes `model`."""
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
    """It is made by `convert`, by `translate`, or else in the process that runs it."""

    name: str
    made_from: str | None = None  # None is the original, if torch runs that
    suffix: str | None = None
    convert: Callable[[Job], object] | None = None
    usage: Callable[[Deployment], list[str]] | None = None  # lines that define `run`
    # These take the path of a file, and the path to write.
    translate: Callable[[str, str], None] | None = None
    quantize: Callable[[str, str, Calibration], None] | None = None
    weights_suffix: str | None = None  # in place of `suffix`, of a second file that it may have
    tensors_only: bool = False  # in and out
    # Which sizes `convert` leaves free: none, the lengths that vary in --data, or all that can be.
    frees: Literal["nothing", "data", "all"] = "nothing"
    extras: tuple[str, ...] = ("channels-last", "bfloat16")  # of --also, that apply to it
    for_this_machine: bool = False
    by_torch: bool = True  # torch runs it
    needs: tuple[str, ...] = ()  # packages, without which it is tried only on request
    int8_needs: tuple[str, ...] = ()
