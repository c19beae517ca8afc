"""Decides what a model is fed: what the user gave, or else what its file carries."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import dataclass, field

import torch

from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.models import carried_inputs, mmengine_configs, rebatching, trees
from torchbench_native.models.input_syntax import Inputs, parse_inputs
from torchbench_native.models.input_values import Arguments, make_arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.spec import Config, ModelFile, ModelSpec
from torchbench_native.results.notices import Notice


@dataclass
class Feed:
    turns: list[Arguments]
    device: torch.device
    # Equal for equal inputs before any cast, so that only like outputs are compared.
    fingerprint: str
    notices: list[Notice] = field(default_factory=list)


def _carried(spec: ModelSpec, runnable: Runnable) -> tuple[Inputs, str] | None:
    own = spec.source if isinstance(spec.source, ModelFile) else None
    if spec.inputs.bundled is not None:
        index = spec.inputs.bundled
        if runnable.runner and (
            found := carried_inputs.bundled_inputs(runnable.runner, index, spec.name)
        ):
            return found, f"bundled input {index} of {spec.name}"
        raise UsageError(f"{spec.name} cannot hold bundled inputs.", "Use --input.")
    for file in spec.carriers or ([own] if own else []):
        if carried := carried_inputs.carried_by(file, runnable.runner if file == own else None):
            return carried[0], f"{carried[1]}, from {file.name}"
    if isinstance(spec.source, Config) and (shape := mmengine_configs.input_shape(spec)):
        return parse_inputs([shape]), f"crop size, with random values, from {spec.name}"
    if runnable.program and (example := carried_inputs.example_inputs(runnable.program)):
        return example, f"example inputs, from {spec.name}"
    return None


def _no_inputs(spec: ModelSpec, runnable: Runnable) -> NoInputsError:
    names = (f"{name}=" * (name in runnable.keyword_only) for name in runnable.required)
    flags = " ".join(f"--input {name}1x3x224x224" for name in names)
    return NoInputsError(
        f"{spec.name} needs inputs, and carries none. It takes {runnable.signature}.",
        f"Give them, as in {flags} (in Python, inputs=).",
    )


def _fingerprint(arguments: Arguments) -> str:
    digest = hashlib.sha256()
    for leaf in itertools.islice(trees.leaves(arguments), 1000):
        digest.update(trees.describe(leaf).encode(errors="replace"))
        if isinstance(leaf, torch.Tensor) and trees.is_dense(leaf):
            spread = leaf.detach().flatten()[:: max(1, leaf.numel() // 256)]
            digest.update(repr(spread.tolist()).encode())
    return digest.hexdigest()


def _device(spec: ModelSpec, runnable: Runnable, first: Arguments) -> torch.device:
    if spec.device:
        return torch.device(spec.device)
    devices = (tensor.device for tensor in [*runnable.tensors, *trees.tensors(first)])
    device = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
    if device.type == "meta" and spec.job != "count":
        raise UsageError(f"{spec.name} is on the meta device, where nothing runs.", "Move it.")
    return device


def choose_feed(spec: ModelSpec, runnable: Runnable) -> Feed:
    inputs, origin = spec.inputs, None
    if not inputs.given:
        if carried := _carried(spec, runnable):
            inputs, origin = carried
        elif runnable.required:
            raise _no_inputs(spec, runnable)
    if inputs.stored is not None:
        turns = torch.load(inputs.stored, weights_only=False)[: None if spec.job == "check" else 1]
    elif inputs.from_text:
        if spec.batch_size is not None:
            inputs = rebatching.resized(inputs, spec.batch_size)
        is_model = runnable.module is not None or isinstance(spec.source, ModelFile)
        turns = make_arguments(inputs, spec.seed, runnable.parameters, needs_tensor=is_model)
    else:
        turns = [Arguments(inputs.args, inputs.kwargs)]
    if spec.batch_size is not None:
        turns = [rebatching.repeated(turn, spec.batch_size, spec.name) for turn in turns]
    device = _device(spec, runnable, turns[0])
    # The caller's own tensors stay where the caller put them, unless a device was named.
    moves = spec.device is not None or inputs.from_text or origin is not None

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        cast = getattr(torch, spec.dtype) if spec.dtype and tensor.is_floating_point() else None
        if spec.channels_last and tensor.dim() == 4:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return tensor.to(device=device if moves else None, dtype=cast)

    feed = Feed([trees.map_tensors(placed, turn) for turn in turns], device, _fingerprint(turns[0]))
    if origin:
        message = f"The inputs are the {origin}: {turns[0]}."
        feed.notices.append(Notice("carried_inputs", message, "Choose others with --input."))
    return feed
