"""The keywords that the API's functions share, and how they become a ModelSpec."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from torchbench_native.api.sweeps import Sweep
from torchbench_native.errors import ArgumentError, UsageError
from torchbench_native.options import (
    MODEL_GROUPS,
    StoppingOptions,
    options_in,
)
from torchbench_native.processes.downloads import Downloads
from torchbench_native.results.workloads import FORWARD, TRAIN, Workload
from torchbench_native.spec import ModelSpec, is_loader, make_spec
from torchbench_native.syntax import checks
from torchbench_native.syntax.inputs import Inputs, are_shapes, is_sentence, parse_inputs

if TYPE_CHECKING:
    import torch

    from torchbench_native.sources.command import Command

    Model = str | os.PathLike[str] | Callable[..., Any] | torch.export.ExportedProgram | Command


class CommonSettings(TypedDict, total=False):
    """The keywords of options.py, for type checkers, which cannot read that table."""

    name: str
    kwargs: Mapping[str, Any]
    arguments: Mapping[str, Any]
    checkpoint: str | os.PathLike[str]
    checkpoint_key: str
    hub_revision: str
    random_weights: bool
    trust_remote_code: bool
    method: str
    seq_len: int | Sequence[int]
    data: str | os.PathLike[str] | Iterable[Any] | torch.utils.data.Dataset[Any]
    runtime: str
    device: str | torch.device | Sequence[str | torch.device]
    mmap: bool
    allow_pickle: bool
    dtype: str | torch.dtype | Sequence[str | torch.dtype]
    optimize: bool
    compile: bool | Sequence[bool]
    compile_mode: str
    autocast: bool | str | torch.dtype
    batch_size: int | Sequence[int]
    train: bool
    flush_l2: bool
    seed: int
    imports: Sequence[str]
    libraries: Sequence[str | os.PathLike[str]]
    python: str


class Settings(CommonSettings, total=False):
    """The common keywords, plus those that compare_formats defines itself or does not take."""

    threads: int | Sequence[int]
    provider: str
    # For a command that is given as text:
    step_function: str
    allow_writes: bool
    # For training and generation:
    optimizer: str | torch.optim.Optimizer | Callable[..., torch.optim.Optimizer]
    loss: str | Callable[..., torch.Tensor]
    accumulate: int
    target: object
    prompt_len: int | Sequence[int]
    new_tokens: int | Sequence[int]
    cache: Literal["dynamic", "static"]


class CompareSettings(Settings, total=False):
    """The keywords of a comparison. They add `allocator`, which benchmark_load defines itself."""

    allocator: Literal["default", "trim", "keep"]


def _inputs(inputs: object, kwargs: Mapping[str, Any] | None) -> Inputs:
    checks.keywords("kwargs", {} if kwargs is None else kwargs)
    if isinstance(inputs, Sweep):
        advice = "Pass it as the common `inputs` of a benchmark or a comparison."
        raise ArgumentError("A Sweep cannot be used here.", advice)
    texts = (inputs,) if isinstance(inputs, str) else inputs
    if type(texts) is tuple and (isinstance(inputs, str) or are_shapes(texts)):
        try:
            parsed = parse_inputs(texts)
        except UsageError:
            if not (isinstance(inputs, str) and is_sentence(inputs)):
                raise
        else:
            if not kwargs:
                return parsed
            if parsed.args != (inputs,):
                advice = "Pass inputs as a tuple of values."
                raise ArgumentError("kwargs cannot be combined with a shape.", advice)
    if inputs is None:
        return Inputs((), dict(kwargs or {}), given=kwargs is not None)
    args = inputs if type(inputs) is tuple else (inputs,)
    return Inputs(args, dict(kwargs or {}), given=True)


def _unknown_setting(name: str, known: list[str], command: str) -> ArgumentError:
    options = options_in(*MODEL_GROUPS, StoppingOptions, command=command)
    keywords = {each: each for each in known}
    for each in (each for each in options if not each.only_a_flag):
        keywords |= {each.name: each.name, each.flag.replace("-", "_"): each.name}
    close = [keywords[each] for each in difflib.get_close_matches(name, keywords, 1)]
    advice = (
        f"Did you mean {close[0]}=?" if close and close != [name] else f"Use {', '.join(known)}."
    )
    return ArgumentError(f"unknown setting {name!r}.", advice)


def described_spec(command: str, model: object, inputs: object, /, **settings: Any) -> ModelSpec:
    """Returns the spec for an API call, which takes the settings of its command's flags."""
    options = [each for each in options_in(*MODEL_GROUPS, command=command) if not each.only_a_flag]
    known = ["name", "kwargs", *(each.name for each in options if each.name != "inputs")]
    known += ["target"] if "loss" in known else []
    known += ["prompt_len"] if "new_tokens" in known else []
    if unknown := sorted(settings.keys() - {*known}):
        raise _unknown_setting(unknown[0], known, command)
    given = {name: value for name, value in settings.items() if value is not None}
    if "prompt_len" in given:
        if "seq_len" in given:
            raise ArgumentError("prompt_len and seq_len are the same setting.", "Give one of them.")
        given["seq_len"] = given.pop("prompt_len")
    checks.text("name", given.get("name", ""))
    return make_spec(model, inputs=_inputs(inputs, given.pop("kwargs", None)), **given)


def downloaded_spec(
    command: str,
    model: object,
    inputs: object,
    settings: Mapping[str, Any],
    workload: Workload = FORWARD,
) -> ModelSpec:
    if workload is TRAIN and is_loader(inputs):
        inputs, settings = None, {**settings, "data": inputs}
    spec = described_spec(command, model, inputs, **settings).changed(workload=workload)
    return Downloads().for_spec(spec)
