"""Makes the random labels that a transformers model needs to compute its own loss."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native.models import trees
from torchbench_native.models.inputs import config_inputs, multimodal
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.torch_private import compile_internals

_IGNORED = -100  # the label that losses ignore
_CAPTION_TOKENS, _OBJECTS = 16, 3
# Keeps transcripts short enough for CTC at any usual stride.
_SAMPLES_A_CHARACTER, _FRAMES_A_CHARACTER = 8000, 50


@dataclass
class _Batch:
    """A model without its adapter wrapper, and the arguments of one call by name."""

    model: Any
    values: dict[str, Any]
    first: torch.Tensor

    def placed(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.first.device, non_blocking=True)  # a blocking copy waits for a GPU

    def below(self, high: int, *shape: int) -> torch.Tensor:
        chance = torch.Generator().manual_seed(0)
        return self.placed(torch.randint(high, shape, generator=chance, device="cpu"))

    @property
    def rows(self) -> int:
        return len(self.first)

    @property
    def classes(self) -> int:
        return int(self.model.config.num_labels)

    @property
    def image_size(self) -> torch.Size:
        return self.values.get("pixel_values", self.first).shape[-2:]  # type: ignore[no-any-return]


Labels = dict[str, Any]


def _next_tokens(batch: _Batch) -> Labels:
    config, values = batch.model.config, batch.values
    ids = values.get("decoder_input_ids", values.get("input_ids"))
    if ids is None:  # only an image or a sound was given
        most = config_inputs.most_tokens(batch.model, "decoder") or _CAPTION_TOKENS
        words = config.get_text_config(decoder=True).vocab_size
        return {"labels": batch.below(words, batch.rows, min(most, _CAPTION_TOKENS))}
    labels = ids.clone()
    if (mask := values.get("attention_mask")) is not None and mask.shape == labels.shape:
        labels = labels.masked_fill(mask == 0, _IGNORED)
    for placeholder in multimodal.placeholder_ids(config):
        labels = labels.masked_fill(labels == placeholder, _IGNORED)
    return {"labels": labels}


def _transcript(batch: _Batch) -> Labels:
    config, sound = batch.model.config, batch.first
    length = sound.size(1) // (_SAMPLES_A_CHARACTER if sound.dim() == 2 else _FRAMES_A_CHARACTER)
    labels = batch.below(config.vocab_size - 1, batch.rows, max(1, length))
    # Skips the padding id, which is CTC's blank.
    return {"labels": labels + (labels >= (config.pad_token_id or 0))}


def _classes(batch: _Batch) -> Labels:
    problem = getattr(batch.model.config, "problem_type", None)
    if batch.classes == 1 or problem not in (None, "single_label_classification"):
        return {"labels": batch.below(2, batch.rows, batch.classes).to(batch.model.dtype)}
    return {"labels": batch.below(batch.classes, batch.rows)}


def _spans(batch: _Batch) -> Labels:
    place = batch.below(batch.first.size(1), batch.rows)
    return {"start_positions": place, "end_positions": place}


def _boxes(batch: _Batch) -> Labels:
    centres = torch.linspace(0.3, 0.7, _OBJECTS, device="cpu")[:, None].expand(-1, 2)
    boxes = batch.placed(torch.cat([centres, centres / 2], dim=1))
    objects = {"class_labels": batch.below(batch.classes, _OBJECTS), "boxes": boxes}
    return {"labels": [dict(objects) for _ in range(batch.rows)]}


def _masks(batch: _Batch) -> Labels:
    masks = batch.below(2, _OBJECTS, *batch.image_size).to(batch.model.dtype)
    classes = batch.below(batch.classes, _OBJECTS)
    return {"mask_labels": [masks] * batch.rows, "class_labels": [classes] * batch.rows}


def _masked_patches(batch: _Batch) -> Labels:
    height, width = (side // batch.model.config.patch_size for side in batch.image_size)
    return {"bool_masked_pos": batch.below(2, batch.rows, height * width).bool()}


def _pretraining(batch: _Batch) -> Labels:
    """Labels for masked words and sentence order or, for ELECTRA, for replaced words."""
    if hasattr(batch.model, "discriminator_predictions"):
        return {"labels": batch.below(2, *batch.first.shape)}
    order = {"next_sentence_label", "sentence_order_label"} & {
        *multimodal.parameters_of(batch.model)
    }
    words = _next_tokens(batch) if "input_ids" in batch.values else {}
    return words | dict.fromkeys(order, batch.below(2, batch.rows))


# Label makers, keyed by the ending of the name of the model's class or of a base class.
_BY_HEAD: dict[str, Callable[[_Batch], Labels]] = {
    "ForCTC": _transcript,
    "LM|LMHeadModel|ConditionalGeneration|EncoderDecoderModel": _next_tokens,
    "TokenClassification": lambda b: {"labels": b.below(b.classes, *b.first.shape[:2])},
    "MultipleChoice": lambda b: {"labels": b.below(b.first.size(1), b.rows)},
    "NextSentencePrediction": lambda b: {"labels": b.below(2, b.rows)},
    "(Sequence|Image|Audio|Video)Classification|XVector": _classes,
    "QuestionAnswering(Simple)?": _spans,
    "ObjectDetection": _boxes,
    "SemanticSegmentation": lambda b: {"labels": b.below(b.classes, b.rows, *b.image_size)},
    "(Universal|Instance)Segmentation": _masks,
    "MaskedImageModeling": _masked_patches,
    "PreTraining": _pretraining,
}


def _maker(model: Any, parameters: list[str]) -> Callable[[_Batch], Labels] | None:
    if "return_loss" in parameters:  # a contrastive model, whose labels are the row indices
        return lambda _: {"return_loss": True}
    names = [kind.__name__ for kind in type(model).__mro__]
    for ending, maker in _BY_HEAD.items():
        if any(re.search(f"({ending})$", name) for name in names):
            is_grounded = maker is _boxes and "input_ids" in parameters  # its classes are words
            return None if is_grounded else maker
    return _next_tokens if model.can_generate() else None


def add_labels(turn: Arguments, model: Runnable) -> None:
    """Adds labels for a transformers model, unless the batch already has them."""
    module, first = (
        compile_internals.uncompiled(model.module),
        next(iter(trees.tensors(turn)), None),
    )
    if first is None or not config_inputs.is_from_transformers(module) or "labels" in turn.kwargs:
        return
    module = config_inputs.without_adapters(module)
    parameters = multimodal.parameters_of(module)
    if maker := _maker(module, parameters):
        values = dict(zip(model.parameters, turn.args, strict=False)) | turn.kwargs
        made = maker(_Batch(module, values, first))
        if made.keys() <= {*parameters}:
            turn.kwargs |= {name: value for name, value in made.items() if name not in values}
