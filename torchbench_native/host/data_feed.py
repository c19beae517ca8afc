"""The batches of --data. They are made before any call, so preprocessing is on no model's clock."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchbench_native.errors import UsageError
from torchbench_native.models import config_inputs, rebatching, torch_private
from torchbench_native.models.input_values import Arguments, make_arguments
from torchbench_native.models.preprocessing import Preprocessor
from torchbench_native.models.runnable import Runnable
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.order import median
from torchbench_native.text import counted


@dataclass
class Batches:
    """The arguments of each turn, and what making one took."""

    turns: list[Arguments]
    preprocess_ns: float
    notice: Notice


def _fill_in(turns: list[Arguments], spec: ModelSpec, model: Runnable) -> None:
    """A model may need more than the data gives: Whisper a decoder's tokens, CLIP an image."""
    module = torch_private.uncompiled(model.module)
    made = config_inputs.inputs_for(module, model.parameters, None, spec.name)
    if made is None or turns[0].args:
        return
    made = rebatching.resized(made, spec.work.batch_size or 1)
    (usual,) = make_arguments(made, spec.work.seed, model.parameters, needs_tensor=True)
    if "input_ids" in turns[0].kwargs:
        usual.kwargs.pop("attention_mask", None)  # which has another length
    for turn in turns:
        turn.kwargs = turn.kwargs | {k: v for k, v in usual.kwargs.items() if k not in turn.kwargs}


def _preprocessor(spec: ModelSpec, model: Runnable) -> Preprocessor:
    source, seq_len = spec.source, spec.work.seq_len
    trusted, transform = getattr(source, "trust_remote_code", False), source.image_transform()
    folder = _folder_with_tokeniser(spec) if model.declared else None
    return Preprocessor(spec.examples(), model, spec.name, seq_len, transform, trusted, folder)


def _folder_with_tokeniser(spec: ModelSpec) -> str | None:
    """Exporters put it beside an ONNX file. The Hub's repositories have it one folder up."""
    assert spec.source.file is not None
    folders = Path(spec.source.file.path).parents[:2]
    return next((str(each) for each in folders if (each / "tokenizer.json").is_file()), None)


def batch_maker(spec: ModelSpec, model: Runnable) -> Callable[[Sequence[int]], Arguments]:
    """For any of the examples, by their places."""
    prepare = _preprocessor(spec, model)

    def make(places: Sequence[int]) -> Arguments:
        _fill_in([made := prepare(places)], spec, model)
        return model.in_its_order(made)

    return make


def batches(spec: ModelSpec, model: Runnable) -> Batches:
    if spec.work.inputs.given:
        raise UsageError("Both --data and --input were given.", "Leave one of them out.")
    examples, prepare = spec.examples(), _preprocessor(spec, model)
    chosen = examples.batches(spec.work.batch_size or 1)[: spec.turns]
    prepare(chosen[0])  # the first use imports, and fills caches
    turns, times = [], []
    for places in chosen:
        began = time.monotonic_ns()
        turns.append(prepare(places))
        times.append(time.monotonic_ns() - began)
    _fill_in(turns, spec, model)
    used, count = len({place for places in chosen for place in places}), len(examples.items)
    message = f"The timed inputs of {spec.name} are {used:,} of the {counted(count, 'example')} "
    message += f"read from {examples.name}, {prepare.method}."
    if count < len(chosen[0]):
        message += " They are repeated to fill the batch."
    if prepare.cut_at:
        message += f" The longest are cut at {prepare.cut_at:,} tokens."
    advice = ""
    if used < count and examples.kind == "text":
        advice = "They are spread evenly over its lengths."
        advice = advice if chosen[1:] else "That batch has the median length."
    return Batches(turns, median(times), Notice("data_inputs", message, advice))
