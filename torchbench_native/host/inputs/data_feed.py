"""Builds the batches of --data. This happens before any call, so preprocessing is not timed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models.inputs import config_inputs, rebatching, signatures
from torchbench_native.models.inputs.exported_with import Companions, companions_of
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.models.inputs.input_values import Arguments, make_arguments, torch_dtype
from torchbench_native.models.inputs.preprocessing import arrays, images, sound, text
from torchbench_native.models.inputs.preprocessing.interface import Preprocessor, Target
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.torch_private import compile_internals, jit_internals
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.order import median
from torchbench_native.text import counted

_PREPROCESSORS: dict[str, type[Preprocessor]] = {
    "text": text.Text,
    "images": images.Images,
    "sound": sound.Sound,
    "arrays": arrays.Arrays,
}


@dataclass
class Batches:
    """The arguments for each batch, and the median time to preprocess one."""

    turns: list[Arguments]
    preprocess_ns: float
    notice: Notice
    sound_seconds: float  # the mean in a batch


def _fill_in(turns: list[Arguments], spec: ModelSpec, model: Runnable) -> None:
    """Adds inputs that the data lacks, such as Whisper's decoder tokens or CLIP's image."""
    module = compile_internals.uncompiled(model.module)
    if turns[0].args:
        return
    made = config_inputs.inputs_beside(module, model.parameters, turns[0].kwargs, spec.name)
    if made is None:
        return
    made = rebatching.resized(made, spec.work.batch_size or 1)
    (usual,) = make_arguments(made, spec.work.seed, model.parameters, needs_tensor=True)
    if "input_ids" in turns[0].kwargs:
        usual.kwargs.pop("attention_mask", None)  # the generated mask has a different length
    for turn in turns:
        turn.kwargs = turn.kwargs | {k: v for k, v in usual.kwargs.items() if k not in turn.kwargs}


def _weight_shapes(model: Runnable) -> list[torch.Size]:
    tensors = model.tensors
    if isinstance(model.module, torch.jit.ScriptModule) and not tensors:  # a frozen module
        tensors = jit_internals.unpacked(jit_internals.script_constants(model.module))
    return [each.shape for each in tensors if not torch.nn.parameter.is_lazy(each)]


def _companions(spec: ModelSpec) -> Companions:
    return companions_of(spec.source.file.path) if spec.source.file else Companions()


def target_of(spec: ModelSpec, model: Runnable) -> Target:
    module, beside = compile_internals.uncompiled(model.module), _companions(spec)
    signature = model.declared or beside.signature
    folder = beside.folder if signature else None
    return Target(
        spec.name,
        module,
        [each.name for each in signature] if signature else model.parameters,
        signature,
        module.name_or_path if config_inputs.is_from_transformers(module) else folder,
        getattr(spec.source, "trust_remote_code", False),
        beside.image_recipe or spec.source.image_recipe() or images.recipe_of(module),
        _weight_shapes(model),
    )


class _Batcher:
    """Builds all the arguments of a call from the indices of some examples."""

    def __init__(self, spec: ModelSpec, model: Runnable) -> None:
        self._spec, self._model, self._beside = spec, model, _companions(spec)
        examples, self._target = spec.examples(), target_of(spec, model)
        self.prepare = _PREPROCESSORS[examples.kind](examples, self._target, spec.work.seq_len)

    def _for_a_file(self, made: Arguments, signature: Sequence[Declared]) -> Arguments:
        """Adds the inputs that a model file declares but the data lacks, such as a KV cache."""
        spec, names = self._spec, self._target.parameters
        if len(made.args) > len(names):
            return made  # the model will reject these with an error that names its inputs
        values = dict(zip(names, made.args, strict=False)) | made.kwargs
        if spec.examples().kind != "arrays" and values.keys() != set(names):
            shapes = {name: each.shape for name, each in values.items()}
            rest = signatures.inputs_for(
                signature, spec.name, None, None, self._beside.config, shapes
            )
            values |= make_arguments(rest, spec.work.seed, names, needs_tensor=True)[0].kwargs
        if self._model.declared or values.keys() != set(names):
            return Arguments((), values)
        return Arguments(tuple(self._as_kept(values[each.name], each) for each in signature), {})

    def _as_kept(self, tensor: torch.Tensor, declared: Declared) -> torch.Tensor:
        tensor = tensor.to(torch_dtype(declared.dtype))
        if self._beside.channels_last and tensor.dim() == 4:
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor

    def completed(self, turns: list[Arguments]) -> list[Arguments]:
        if signature := self._target.signature:
            turns = [self._for_a_file(turn, signature) for turn in turns]
        else:
            _fill_in(turns, self._spec, self._model)
        return [*map(self._model.in_its_order, turns)]


def batch_maker(spec: ModelSpec, model: Runnable) -> Callable[[Sequence[int]], Arguments]:
    """Returns a function that builds a call's arguments from the indices of any examples."""
    batcher = _Batcher(spec, model)
    return lambda places: batcher.completed([batcher.prepare(places)])[0]


def batches(spec: ModelSpec, model: Runnable) -> Batches:
    if spec.work.inputs.given:
        raise UsageError("Both --data and --input were given.", "Leave one of them out.")
    examples, batcher = spec.examples(), _Batcher(spec, model)
    prepare = batcher.prepare
    chosen = examples.batches(spec.work.batch_size or 1)[: spec.turns]
    prepare(chosen[0])  # untimed, because the first use imports modules and fills caches
    turns, times, seconds = [], [], 0.0
    for places in chosen:
        began = time.monotonic_ns()
        turns.append(prepare(places))
        times.append(time.monotonic_ns() - began)
        seconds += prepare.seconds
    turns = batcher.completed(turns)
    used, count = len({place for places in chosen for place in places}), len(examples.items)
    message = f"{spec.name} was run on {used:,} of the {counted(count, 'example')} "
    message += f"read from {examples.name}, {prepare.method}."
    if count < len(chosen[0]):
        message += " They are repeated to fill the batch."
    if prepare.cut_at:
        message += f" Longer examples are truncated to {prepare.cut_at:,} tokens."
    advice = ""
    if used < count and examples.kind in ("text", "sound"):
        advice = "They were chosen to cover the data's range of lengths evenly."
        advice = advice if chosen[1:] else "The timed batch has the median length."
    return Batches(
        turns, median(times), Notice("data_inputs", message, advice), seconds / len(chosen)
    )
