"""Decides what a model is fed: what the user gave, or else what its file carries."""

import hashlib
import itertools
from dataclasses import dataclass, field

import torch

from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.models import rebatching, trees
from torchbench_native.models.input_values import Arguments, make_arguments, torch_dtype
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.script_inputs import bundled_inputs
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.interface import Carried
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax.inputs import Inputs


@dataclass
class Feed:
    """The arguments for each turn of the shapes, on the device."""

    turns: list[Arguments]
    device: torch.device
    # Equal for equal inputs before any cast, so that only like outputs are compared.
    fingerprint: str
    notices: list[Notice] = field(default_factory=list)


def _carried(spec: ModelSpec, runnable: Runnable) -> Carried | None:
    if (index := spec.work.inputs.bundled) is not None:
        if runnable.runner and (found := bundled_inputs(runnable.runner, index, spec.name)):
            return found, f"bundled input {index} of {spec.name}"
        raise UsageError(f"{spec.name} cannot hold bundled inputs.", "Use --input.")
    for source in (*spec.carriers, spec.source):
        runner = runnable.runner if source.file == spec.source.file else None
        if carried := source.carried_inputs(runner):
            return carried
    if runnable.program and runnable.program.example_inputs is not None:
        args, kwargs = runnable.program.example_inputs
        return Inputs(tuple(args), dict(kwargs), given=True), f"example inputs, from {spec.name}"
    return None


def _no_inputs(spec: ModelSpec, runnable: Runnable) -> NoInputsError:
    names = (f"{name}=" if name in runnable.keyword_only else "" for name in runnable.required)
    flags = " ".join(f"--input {name}1x3x224x224" for name in names)
    cause = f"{spec.name} needs inputs, and carries none. It takes {runnable.signature}."
    return NoInputsError(cause, f"Give them, as in {flags} (in Python, inputs=).")


def _fingerprint(arguments: Arguments) -> str:
    digest = hashlib.sha256()
    for leaf in itertools.islice(trees.leaves(arguments), 1000):
        digest.update(trees.describe(leaf).encode(errors="replace"))
        if isinstance(leaf, torch.Tensor) and trees.is_dense(leaf):
            spread = leaf.detach().flatten()[:: max(1, leaf.numel() // 256)]
            digest.update(repr(spread.tolist()).encode())
    return digest.hexdigest()


def _device(spec: ModelSpec, runnable: Runnable, first: Arguments) -> torch.device:
    if spec.runtime_options.device:
        return torch.device(spec.runtime_options.device)
    devices = (tensor.device for tensor in [*runnable.tensors, *trees.tensors(first)])
    device = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
    if device.type == "meta" and not spec.only_counts:
        raise UsageError(f"{spec.name} is on the meta device, where nothing runs.", "Move it.")
    return device


def choose_feed(spec: ModelSpec, runnable: Runnable) -> Feed:
    options, batch_size = spec.runtime_options, spec.work.batch_size
    inputs, origin = spec.work.inputs, None
    if not inputs.given:
        if carried := _carried(spec, runnable):
            inputs, origin = carried
        elif runnable.required:
            raise _no_inputs(spec, runnable)
    if inputs.stored is not None:
        turns = torch.load(inputs.stored, weights_only=False)
        turns = turns if spec.observer else turns[:1]  # only the check of a form takes them all
    elif inputs.from_text:
        if batch_size is not None:
            inputs = rebatching.resized(inputs, batch_size)
        is_model = runnable.module is not None or spec.source.file is not None
        turns = make_arguments(inputs, spec.work.seed, runnable.parameters, needs_tensor=is_model)
    else:
        turns = [Arguments(inputs.args, inputs.kwargs)]
    if batch_size is not None:
        turns = [rebatching.repeated(turn, batch_size, spec.name) for turn in turns]
    device = _device(spec, runnable, turns[0])
    # The caller's own tensors stay where the caller put them, unless a device was named.
    moves = options.device is not None or inputs.from_text or origin is not None

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        cast = torch_dtype(options.dtype) if tensor.is_floating_point() else None
        if options.channels_last and tensor.dim() == 4:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return tensor.to(device=device if moves else None, dtype=cast)

    feed = Feed([trees.map_tensors(placed, turn) for turn in turns], device, _fingerprint(turns[0]))
    if origin:
        message = f"The inputs are the {origin}: {turns[0]}."
        feed.notices.append(Notice("carried_inputs", message, "Choose others with --input."))
    return feed
