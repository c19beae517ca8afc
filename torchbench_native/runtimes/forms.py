"""What a runtime says of each form that `formats` can turn a model into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torchbench_native.models.input_values import Arguments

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
    device: str = "cpu"
    provider: str | None = None
    any_lengths: bool = False


def torch_usage(how: Deployment, *loading: str) -> list[str]:
    """`loading` makes `model`."""
    parameters = ", ".join(how.parameters)
    lines = ["import torch", f"torch.set_num_threads({how.threads})", *loading]
    lines += ["@torch.inference_mode()"]
    if "autocast" in how.extras:
        lines += [f"@torch.autocast({how.device.partition(':')[0]!r})"]
    return [*lines, f"def run({parameters}):", f"    return model({parameters})"]


def changes_to_module(how: Deployment) -> list[str]:
    """For a form that is made of the user's own `model`, in the process that runs it."""
    changes = {
        "channels-last": ["model = model.to(memory_format=torch.channels_last)"],
        "bfloat16": ["model = model.to(torch.bfloat16)"],
        "int8": [
            "from torchao import quantization",
            "config = quantization.Int8DynamicActivationInt8WeightConfig()",
            "quantization.quantize_(model, config)",
        ],
    }
    return [line for extra in how.extras for line in changes.get(extra, ())]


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
    needs: tuple[str, ...] = ()  # packages, without which it is tried only on request
    int8_needs: tuple[str, ...] = ()
