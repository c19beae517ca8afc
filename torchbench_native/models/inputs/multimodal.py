"""Builds an image or a sound for a transformers model that takes one with its prompt.

Most such models replace placeholder tokens in the prompt with the image's features, and need
exactly one placeholder per feature. The vision or audio tower is run to find that number.
"""

import contextlib
import copy
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from torchbench_native.errors import NoInputsError, UsageError
from torchbench_native.models import trees
from torchbench_native.models.diagnosis import gist
from torchbench_native.models.inputs.input_values import make_arguments
from torchbench_native.models.torch_private import tensor_internals
from torchbench_native.syntax.inputs import Inputs, parse_inputs

# Maps each parameter to a value, or to text in --input syntax. Each has a batch dimension of 1, so
# that --batch-size applies to all of them.
Values = dict[str, Any]

_USUAL_SIDE, _FREE_SIDE = 224, 448  # the second is for a tower that takes any resolution
_USUAL_FRAMES = 500
_IMAGE_PARAMETER = re.compile(r".*pixel_values.*|.*_patches")
_SOUND_PARAMETERS = {"input_features", "input_values"}


def as_inputs(values: Values) -> Inputs:
    texts = [f"{key}={value}" for key, value in values.items() if isinstance(value, str)]
    parsed = parse_inputs(texts)
    return replace(parsed, kwargs=values | parsed.kwargs)


def setting(config: Any, *names: str, default: Any = None) -> Any:
    """Returns the first of these settings that the config has, since model families differ."""
    found = (getattr(config, name, None) for name in names)
    return next((each for each in found if each is not None), default)


def placeholder_ids(config: Any) -> set[int]:
    """The ids of the tokens that stand for or delimit an image, a video or a sound."""
    pattern = re.compile(r"(image|video|audio|vision|boi|eoi|boa|eoa).*_token_(id|index)")
    return {v for k, v in vars(config).items() if pattern.fullmatch(k) and isinstance(v, int)}


def _image_layouts(config: Any, parameters: Sequence[str]) -> Iterator[Values]:
    """Yields the layouts in which the model may take one image, the likeliest first."""
    vision = setting(config, "vision_config", default=config)
    channels = setting(vision, "num_channels", "in_channels", default=3)
    size = setting(vision, "image_size", "input_size", default=_USUAL_SIDE)
    height, width = (size, size) if isinstance(size, int) else size
    image, patch = f"{channels}x{height}x{width}", setting(vision, "patch_size")
    if {"image_grid_thw", "image_position_ids", "spatial_shapes"} & {*parameters}:
        merged = setting(vision, "spatial_merge_size", "pooling_kernel_size", default=2)
        side = max(1, _FREE_SIDE // (patch * merged)) * merged  # in patches
        frames = setting(vision, "temporal_patch_size", default=1)
        patches = {"pixel_values": f"1x{side * side}x{channels * frames * patch * patch}"}
        if "image_grid_thw" in parameters:
            grid = {"image_grid_thw": torch.tensor([[1, side, side]], device="cpu")}
            yield patches | grid
            yield {"pixel_values": f"1x{side * side}x{channels}x{patch}x{patch}"} | grid
        elif "image_position_ids" in parameters:
            places = [[x, y] for y in range(side) for x in range(side)]
            yield patches | {"image_position_ids": torch.tensor([places], device="cpu")}
        else:
            shapes = {"spatial_shapes": torch.tensor([[side, side]], device="cpu")}
            yield patches | shapes | {"pixel_attention_mask": f"1x{side * side}:int64:ones"}
    # The processor pads every image to the maximum number of tiles.
    elif "aspect_ratio_ids" in parameters:
        tiles, ratios = vision.max_num_tiles, vision.supported_aspect_ratios
        whole = 1 + max(range(len(ratios)), key=lambda index: ratios[index][0] * ratios[index][1])
        yield {
            "pixel_values": f"1x1x{tiles}x{image}",
            "aspect_ratio_ids": f"1x1:int64:{whole}..{whole}",
            "aspect_ratio_mask": f"1x1x{tiles}:int64:ones",
        }
    elif grids := setting(config, "image_grid_pinpoints"):  # tiles, and the whole image scaled down
        tiles = 1 + (grids[0][0] // height) * (grids[0][1] // width)
        sizes = torch.tensor([grids[0]], device="cpu")
        yield {"pixel_values": f"1x{tiles}x{image}", "image_sizes": sizes}
    else:
        plain: Values = {"pixel_values": f"1x{image}"}
        if "qformer_input_ids" in parameters:
            plain["qformer_input_ids"] = f"1x8:int64:0..{config.qformer_config.vocab_size - 1}"
        yield plain
        if "image_sizes" in parameters:
            yield plain | {"image_sizes": torch.tensor([[height, width]], device="cpu")}
        yield {"pixel_values": f"1x1x{image}"}  # a list of images for each prompt


def _sound_layouts(config: Any, parameters: Sequence[str]) -> Iterator[Values]:
    audio = setting(config, "audio_config", "encoder_config", default=config)
    bins = setting(audio, "num_mel_bins", "input_dim", default=128)
    window = setting(audio, "max_source_positions")
    frames = 2 * window if window else _USUAL_FRAMES
    masks = {"feature_attention_mask", "input_features_mask"} & {*parameters}
    for shape in (f"1x{bins}x{frames}", f"1x{frames}x{bins}"):
        yield {"input_features": shape} | dict.fromkeys(masks, f"1x{frames}:int64:ones")
        yield {"input_features": shape}


def _tower(model: Any, kind: str) -> Any:
    """The method that turns an image or a sound into features."""
    methods = (getattr(each, f"get_{kind}_features", None) for each in (model, model.base_model))
    return next(filter(None, methods), None)


def _features_made(model: Any, kind: str, values: Values) -> int:
    (given,) = make_arguments(as_inputs(values), 0, [], needs_tensor=False)

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_floating_point():
            return tensor.to(model.device, model.dtype)
        # Sizes must keep their values.
        return tensor if model.device.type == "meta" else tensor.to(model.device)

    tower, modes = _tower(model, kind), [(each, each.training) for each in model.modules()]
    try:
        model.eval()  # otherwise batch norm would update its statistics
        with torch.no_grad():
            output = tower(**trees.map_tensors(placed, given.kwargs))
    finally:
        for module, training in modes:
            module.training = training
    features = trees.tensors(getattr(output, "pooler_output", output))
    return sum(each.numel() // each.size(-1) for each in features)


def _without_weights(model: Any) -> Any:
    """Returns a copy on the meta device, so that probing does not warm up the real tower."""
    with torch.device("meta"):
        return type(model)(copy.deepcopy(model.config))


@dataclass
class Medium:
    """An image or a sound, and the tokens that stand for it at the start of the prompt."""

    values: Values
    tokens: list[int]
    placeholder: int | None


def _placeholder(config: Any, kind: str) -> int | None:
    found: int | None = setting(config, f"{kind}_token_id", f"{kind}_token_index")
    return found


def _counted(model: Any, kind: str, layouts: list[Values]) -> tuple[Values, int]:
    """Returns the first layout that the tower accepts, and the number of features it produces."""
    config = model.config
    if count := setting(config, "num_query_tokens"):  # a Q-Former has a fixed number of queries
        return layouts[0], count
    if "aspect_ratio_ids" in layouts[0]:  # the text uses cross-attention to the image
        return layouts[0], 1
    # The encoder pools frames in pairs.
    if "feature_attention_mask" in layouts[0] and not _tower(model, kind):
        return layouts[0], config.audio_config.max_source_positions // 2
    models, errors = [model], []
    with contextlib.suppress(Exception):  # fall back to the real model
        models.insert(0, _without_weights(model))
    for each in models:
        for values in layouts:
            try:
                return values, _features_made(each, kind, values)
            except Exception as error:  # a wrong layout can fail in any way
                errors.append(error)
    raise errors[-len(layouts)]


def kind_taken(model: Any, parameters: Sequence[str]) -> str | None:
    """Returns "image" or "audio" if the model takes one along with token ids, or else None."""
    if "input_ids" not in parameters:
        return None
    if any(map(_IMAGE_PARAMETER.fullmatch, parameters)):
        return "image"
    takes_sound = _SOUND_PARAMETERS & {*parameters}
    return "audio" if takes_sound and _placeholder(model.config, "audio") is not None else None


def medium_for(
    model: Any, parameters: Sequence[str], name: str, given: Values | None = None
) -> Medium:
    """Builds the image or sound for a model that takes one. `given` is a real one to use."""
    kind, config = kind_taken(model, parameters), model.config
    assert kind is not None
    try:
        make = _image_layouts if kind == "image" else _sound_layouts
        layouts = [given] if given else [*make(config, parameters)]
        if unknown := layouts[0].keys() - {*parameters}:
            raise TypeError(f"it takes no {min(unknown)}")
        if (placeholder := _placeholder(config, kind)) is None:
            return Medium(layouts[0], [], None)
        values, count = _counted(model, kind, layouts)
    except Exception as error:
        if any(map(tensor_internals.is_fake, model.parameters())):
            raise  # a real run may still succeed
        if model.device.type == "meta":
            cause = f"{name} cannot run on the meta device, where tensors have no values."
            raise UsageError(cause, "Count it on a real device, with --device cpu.") from error
        cause = f"{name} takes {'an image' if kind == 'image' else 'sound'} with its prompt, "
        cause += f"in a layout that its config does not describe ({gist(error, 120)})."
        advice = "Save its processor's output with torch.save(dict(inputs), 'inputs.pt'), and "
        raise NoInputsError(cause, advice + "add --input inputs.pt.") from error
    start, end = (setting(config, f"vision_{each}_token_id") for each in ("start", "end"))
    tokens = [start, *[placeholder] * count, end] if kind == "image" else [placeholder] * count
    vocabulary = config.get_text_config().vocab_size
    usable = (e for e in tokens if e == placeholder or (e is not None and e < vocabulary))
    return Medium(values, [*usable], placeholder)


def prompt_with(model: Any, parameters: Sequence[str], medium: Medium, length: int) -> Values:
    """Builds a prompt of the medium's tokens and `length` random ones, with matching masks."""
    config, chance = model.config, torch.Generator().manual_seed(0)
    reserved = placeholder_ids(config)
    words = [each for each in range(config.get_text_config().vocab_size) if each not in reserved]
    with torch.device("cpu"):
        ids = torch.tensor(words)[torch.randint(len(words), (length,), generator=chance)]
        ids = torch.cat([torch.tensor(medium.tokens, dtype=torch.int64), ids])[None]
    total, values = ids.size(1), Values(input_ids=ids)
    if "attention_mask" in parameters:
        values["attention_mask"] = f"1x{total}:int64:ones"
    if medium.placeholder is not None:
        is_medium = (ids == medium.placeholder).long()
        if "mm_token_type_ids" in parameters:
            values["mm_token_type_ids"] = is_medium
        if "token_type_ids" in parameters:  # PaliGemma marks with 1 the text that it predicts
            values["token_type_ids"] = 1 - is_medium if _predicts_suffix(config) else is_medium
    if "cross_attention_mask" in parameters and "aspect_ratio_ids" in medium.values:
        tiles = config.vision_config.max_num_tiles
        values["cross_attention_mask"] = f"1x{total}x1x{tiles}:int64:ones"
    return values | medium.values


def _predicts_suffix(config: Any) -> bool:
    return bool(config.model_type == "paligemma")


def parameters_of(model: Any) -> list[str]:
    named = inspect.signature(model.forward).parameters.values()
    return [each.name for each in named if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
