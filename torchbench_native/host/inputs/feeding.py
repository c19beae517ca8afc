"""Chooses a model's inputs: those that the user gave, or else those that the model implies."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.host.inputs import data_feed
from torchbench_native.models import trees
from torchbench_native.models.inputs import config_inputs, rebatching, signatures
from torchbench_native.models.inputs.exported_with import companions_of
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.models.inputs.input_values import Arguments, make_arguments, torch_dtype
from torchbench_native.models.inputs.script_inputs import bundled_inputs
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.interface import Carried
from torchbench_native.sources.interface import Source
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax.inputs import Inputs


@dataclass
class Feed:
    """The arguments for each set of inputs that the calls cycle through, on the device."""

    turns: list[Arguments]
    device: torch.device
    # A hash of the inputs before any cast. Outputs are compared only if their fingerprints match.
    fingerprint: str
    notices: list[Notice] = field(default_factory=list)
    preprocess_ns: float | None = None  # for one batch of --data
    sound_seconds: float = 0  # in one call

    def like_its_own(self, tensors: Sequence[torch.Tensor]) -> Arguments:
        """Returns other tensors with the first inputs' dtype, device, layout and structure."""

        def like(own: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.to(own.device, own.dtype)
            if own.dim() == 4 and own.stride(1) == 1 < own.size(1):
                return tensor.contiguous(memory_format=torch.channels_last)
            return tensor

        first = self.turns[0]
        return trees.with_tensors(first, map(like, trees.distinct_tensors(first), tensors))


def allow_forwarded_keywords(runnable: Runnable) -> None:
    """Adds the parameters that a transformers model takes only through **kwargs."""
    module = compile_internals.uncompiled(runnable.module)
    if config_inputs.is_from_transformers(module) and runnable.method == "forward":
        runnable.parameters = config_inputs.all_parameters(module, runnable.parameters)


def _carried(spec: ModelSpec, runnable: Runnable) -> Carried | None:
    if (index := spec.work.inputs.bundled) is not None:
        if runnable.runner and (found := bundled_inputs(runnable.runner, index, spec.name)):
            return found, f"bundled input {index} of {spec.name}"
        raise UsageError(f"{spec.name} cannot hold bundled inputs.", "Use --input.")
    for source in (*spec.carriers, spec.source):
        is_own = source.file == spec.source.file
        if (declared := runnable.declared if is_own else source.declared_inputs()) is not None:
            return _from_signature(declared, source, spec, runnable)
        if spec.work.seq_len:
            continue
        if carried := source.carried_inputs(runnable.runner if is_own else None):
            return carried
    if spec.work.seq_len:
        return _from_config(spec, runnable)
    if runnable.program and runnable.program.example_inputs is not None:
        args, kwargs = runnable.program.example_inputs
        return Inputs(tuple(args), dict(kwargs), given=True), f"example inputs, from {spec.name}"
    return _from_config(spec, runnable)


def _from_signature(
    declared: Sequence[Declared], source: Source, spec: ModelSpec, runnable: Runnable
) -> Carried:
    assert source.file is not None
    name, work, config = source.name, spec.work, companions_of(source.file.path).config
    inputs = signatures.inputs_for(declared, name, work.batch_size, work.seq_len, config, {})
    # Another candidate's file may name its inputs differently.
    if not inputs.kwargs.keys() <= set(runnable.parameters):
        inputs = replace(inputs, args=tuple(inputs.kwargs.values()), kwargs={})
    are_free = any(each.has_free_sizes for each in declared)
    sizes = "typical sizes for its dynamic dimensions and " if are_free else ""
    return inputs, f"ones that {name} declares, with {sizes}random values"


def _from_config(spec: ModelSpec, runnable: Runnable) -> Carried | None:
    module, seq_len = compile_internals.uncompiled(runnable.module), spec.work.seq_len
    # A method other than forward may take different inputs.
    takes_them = getattr(module, "main_input_name", "x") in runnable.parameters[:1]
    fits = takes_them or runnable.method == "forward"
    if fits and (made := config_inputs.inputs_for(module, runnable.parameters, seq_len, spec.name)):
        return made, f"usual ones for the config of {spec.name}, with random values"
    if seq_len and not fits:
        cause = f"The config of {spec.name} does not describe the inputs of {runnable.method}."
        raise UsageError(cause, "Give them with --input, as in inputs=1x8:int64:0..999.")
    if seq_len:
        cause = (
            f"--seq-len needs a model whose config describes its inputs, and {spec.name} has no "
            "such config."
        )
        raise UsageError(cause, "Give the shape with --input.")
    return None


def _no_inputs(spec: ModelSpec, runnable: Runnable) -> NoInputsError:
    names = (f"{name}=" if name in runnable.keyword_only else "" for name in runnable.required)
    flags = (
        " ".join(f"--input {name}1x3x224x224" for name in names)
        or "--input NAME=1x128:int64:0..999"
    )
    cause = (
        f"{spec.name} needs inputs, and has no example inputs of its own. It takes "
        f"{runnable.signature}."
    )
    return NoInputsError(cause, f"Give them, as in {flags}.")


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
    if offloaded := runnable.execution_device:
        return offloaded
    devices = (tensor.device for tensor in [*runnable.tensors, *trees.tensors(first)])
    device = runnable.made_for or next((e for e in devices if e.type != "cpu"), torch.device("cpu"))
    if device.type == "meta" and not spec.only_counts:
        raise UsageError(
            f"{spec.name} is on the meta device, where nothing runs.", "Move it to a real device."
        )
    return device


def _given_or_carried(spec: ModelSpec, runnable: Runnable) -> tuple[list[Arguments], str | None]:
    """Returns the inputs, and a description of their origin if the user did not give them."""
    inputs, origin, batch_size = spec.work.inputs, None, spec.work.batch_size
    if inputs.given and spec.work.seq_len:
        raise UsageError("Both --seq-len and --input were given.", "Leave one of them out.")
    if not inputs.given:
        if carried := _carried(spec, runnable):
            inputs, origin = carried
        elif runnable.required or config_inputs.is_from_transformers(runnable.module):
            raise _no_inputs(spec, runnable)
    if "input_ids" in runnable.parameters[:1] and str in map(type, inputs.args[:1]):
        cause = f"{spec.name} takes tokens, and was given a text."
        raise UsageError(cause, "Put the text in a file, and give that to --data.")
    if inputs.is_batched:
        batch_size = None
    if inputs.stored is not None:
        turns = torch.load(inputs.stored, weights_only=False)
        turns = turns if spec.reads_all_examples else turns[:1]
    elif inputs.from_text:
        if batch_size is not None:
            inputs = rebatching.resized(inputs, batch_size)
        is_model = runnable.module is not None or spec.source.file is not None
        turns = make_arguments(
            inputs, spec.work.seed, runnable.parameters, is_model, spec.allocates
        )
    else:
        turns = [Arguments(_positional(inputs, runnable), inputs.kwargs)]
    if batch_size is not None:
        turns = [rebatching.repeated(turn, batch_size, spec.name) for turn in turns]
    return turns, origin


def _positional(inputs: Inputs, runnable: Runnable) -> tuple[Any, ...]:
    """Returns the positional arguments.

    A single named tuple is one argument, unless its fields are clearly meant as separate arguments.
    """
    lone = inputs.args[0] if len(inputs.args) == 1 else None
    if not isinstance(lone, tuple) or type(lone) is tuple:
        return inputs.args
    needed = [name for name in runnable.required if name not in inputs.kwargs]
    fields = [*getattr(lone, "_fields", ())]
    are_arguments = needed[1:] or (fields[1:] and fields == runnable.parameters[: len(fields)])
    return tuple(lone) if are_arguments else inputs.args


def choose_feed(spec: ModelSpec, runnable: Runnable) -> Feed:
    options, notices, preprocess_ns = spec.runtime_options, [], None
    if spec.work.data is not None:
        made = data_feed.batches(spec, runnable)
        turns, notices, preprocess_ns = made.turns, [made.notice], made.preprocess_ns
        seconds = made.sound_seconds
    else:
        turns, origin = _given_or_carried(spec, runnable)
        seconds = config_inputs.seconds_of_sound(runnable.module, turns)
        if origin:
            message = f"The inputs are the {origin}."
            notices.append(Notice("carried_inputs", message, "Choose others with --input."))
    device, dtype = _device(spec, runnable, turns[0]), torch_dtype(options.dtype)
    are_ours = spec.work.inputs.from_text or bool(notices)
    if notices and config_inputs.is_from_transformers(runnable.module):
        dtype = dtype or getattr(runnable.module, "dtype", None)  # as it was saved
    if spec.work.data is not None:  # NumPy's usual float64 fits few models
        floats = (each.dtype for each in runnable.tensors if each.is_floating_point())
        dtype = dtype or next(floats, None)
    # The caller's own tensors stay where the caller put them, unless a device was named.
    target = device if options.device is not None or are_ours else None
    on_the_host = {id(each) for turn in turns for each in trees.batch_sizes_in(turn)}

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in on_the_host:
            return tensor
        if options.channels_last and tensor.dim() == 4:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return tensor.to(device=target, dtype=dtype if tensor.is_floating_point() else None)

    fed = [trees.map_tensors(placed, runnable.in_its_order(turn)) for turn in turns]
    if target or dtype:
        fed = [trees.map_within_objects(placed, turn) for turn in fed]
    return Feed(fed, device, _fingerprint(turns[0]), notices, preprocess_ns, seconds)
