"""Builds valid inputs for a transformers or timm model from its config."""

from collections.abc import Sequence
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.inputs import multimodal
from torchbench_native.models.inputs.multimodal import Values, setting
from torchbench_native.syntax.inputs import Inputs, parse_inputs

_USUAL_TOKENS = 128
_USUAL_SAMPLES, _USUAL_FRAMES = 80_000, 500  # five seconds of sound
_USUAL_SIDE, _DETECTORS_SIDE = 224, 800
_POSITIONS = ("max_position_embeddings", "n_positions", "max_target_positions")
_SOUND_INPUTS, _WHISPERS_FRAME_RATE = ("input_values", "input_features"), 100


def is_from_transformers(model: Any) -> bool:
    return hasattr(model, "main_input_name") and hasattr(model, "config")


def without_adapters(model: Any) -> Any:
    """Returns the transformers model inside a peft wrapper. Its layers keep their adapters."""
    return model.get_base_model() if hasattr(type(model), "get_base_model") else model


def all_parameters(model: Any, own: list[str]) -> list[str]:
    """Returns the model's parameters, including those that a peft wrapper passes on unnamed."""
    base = without_adapters(model)
    return own if base is model else [*dict.fromkeys([*own, *multimodal.parameters_of(base)])]


def _part(config: Any, *names: str) -> Any:
    """Returns the config of the named part of a composite model, or else the config itself."""
    parts = (getattr(config, name, None) for name in names)
    return next((each for each in parts if hasattr(each, "model_type")), config)


def _extended_by_rope(config: Any, positions: int) -> int:
    """Applies RoPE scaling, such as YaRN, to a context length that may be the unscaled one."""
    scaling = setting(config, "rope_parameters", "rope_scaling", default={})
    kind, factor = scaling.get("rope_type") or scaling.get("type"), scaling.get("factor") or 1
    if kind not in ("yarn", "longrope", "linear", "dynamic"):
        return positions
    original = scaling.get("original_max_position_embeddings") or positions
    return max(positions, int(factor * original))


def most_tokens(model: Any, *part: str) -> int | None:
    """The model's maximum context length, or None if it has none, as with T5."""
    model = without_adapters(model)
    config = _part(model.config, *part or ("encoder",), "text_config")
    if hasattr(config, "relative_attention_num_buckets") and not hasattr(config, _POSITIONS[0]):
        return None
    most = next(filter(None, (getattr(config, name, None) for name in _POSITIONS)), None)
    most = most and _extended_by_rope(config, most)
    # RoBERTa and related models number their positions from just after the padding index.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return int(most - (0 if padding is None else padding + 1)) if most and most > 0 else None


def checked_length(asked: int | None, most: int | None, name: str) -> int:
    if asked and most and asked > most:
        raise UsageError(
            f"{name} takes at most {most:,} tokens, not {asked:,}.", "Lower --seq-len."
        )
    return asked or min(_USUAL_TOKENS, most or _USUAL_TOKENS)


def _tokens(model: Any, asked: int | None, name: str, *part: str) -> tuple[str, str]:
    length = checked_length(asked, most_tokens(model, *part), name)
    words = _part(model.config, *part, "text_config").vocab_size
    kind, values = type(model).__name__, f"0..{words - 1}"
    if model.config.is_encoder_decoder and kind.endswith("ForSequenceClassification"):
        end = model.config.eos_token_id  # every row must have the same number of end tokens
        values = f"{end}..{end}"
    shape = f"1x2x{length}" if kind.endswith("ForMultipleChoice") else f"1x{length}"
    return shape, f"{shape}:int64:{values}"


def _image(model: Any) -> str:
    config = _part(model.config, "vision_config", "encoder")
    if known := getattr(config, "pretrained_cfg", None):
        return "1x" + "x".join(map(str, known["input_size"]))
    usual = _DETECTORS_SIDE if "Detection" in type(model).__name__ else _USUAL_SIDE
    size = getattr(config, "image_size", None) or usual
    sides = [size, size] if isinstance(size, int) else size
    frames = [config.num_frames] if hasattr(config, "num_frames") else []
    return "x".join(map(str, [1, *frames, getattr(config, "num_channels", 3), *sides]))


def _sound(config: Any, main: str, asked: int | None) -> str | None:
    config = _part(config, "encoder")
    if main == "input_features" and hasattr(config, "num_mel_bins"):  # Whisper's window is fixed
        frames = getattr(config, "max_source_positions", None)
        return frames and f"1x{config.num_mel_bins}x{2 * frames}"
    if main == "input_features":
        widths = ("input_feat_per_channel", "feature_projection_input_dim")
        width = next(filter(None, (getattr(config, each, None) for each in widths)), None)
        return width and f"1x{asked or _USUAL_FRAMES}x{width}"
    if hasattr(config, "num_mel_bins") and hasattr(config, "time_stride"):  # a spectrogram
        return f"1x{config.max_length}x{config.num_mel_bins}"
    channels = f"{config.audio_channels}x" if hasattr(config, "audio_channels") else ""
    return f"1x{channels}{asked or _USUAL_SAMPLES}"


def seconds_of_sound(model: Any, turns: Sequence[Any]) -> float:
    """The mean length of the sound in a speech model's calls, or 0 if its rate is not known."""
    if not is_from_transformers(model) or model.main_input_name not in _SOUND_INPUTS:
        return 0
    config, name = model.config, model.main_input_name
    given = [each.kwargs.get(name, next(iter(each.args), None)) for each in turns]
    if not all(hasattr(each, "shape") and len(each.shape) > 1 for each in given):
        return 0
    if name == "input_features":
        rate = _WHISPERS_FRAME_RATE if config.model_type == "whisper" else 0
    else:  # wav2vec 2.0 and its kin take 16 kHz
        rate = getattr(config, "sampling_rate", 16_000 if hasattr(config, "conv_stride") else 0)
    return rate and float(sum(e.shape[0] * e.shape[-1] for e in given) / len(given) / rate)


def _with_medium(
    model: Any, parameters: list[str], asked: int | None, name: str, given: Values | None = None
) -> Values:
    """Builds a prompt with an image or sound.

    Its `asked` text tokens are cut to fit the context.
    """
    medium, most = multimodal.medium_for(model, parameters, name, given), most_tokens(model)
    length = checked_length(asked, most, name)
    if most and (length := min(length, most - len(medium.tokens))) < 1:
        cause = f"{name} takes at most {most:,} tokens, and its image or sound alone needs "
        raise UsageError(f"{cause}{len(medium.tokens):,}.", "Give smaller inputs with --input.")
    if medium.tokens:
        return multimodal.prompt_with(model, parameters, medium, length)
    return _text(model, parameters, asked, name) | medium.values


def _text(model: Any, parameters: list[str], asked: int | None, name: str) -> Values:
    shape, ids = _tokens(model, asked, name, "encoder")
    mask = {"attention_mask": f"{shape}:int64:ones"} if "attention_mask" in parameters else {}
    return {"input_ids": ids} | mask


def _for_transformers(model: Any, parameters: list[str], asked: int | None, name: str) -> Values:
    main, values = model.main_input_name, Values()
    decodes = model.config.is_encoder_decoder and "decoder_input_ids" in parameters
    if hasattr(model, "get_text_features") and "pixel_values" in parameters:  # as CLIP does
        values = _text(model, parameters, asked, name) | {"pixel_values": _image(model)}
    elif multimodal.kind_taken(model, parameters):
        values = _with_medium(model, parameters, asked, name)
    elif main == "input_ids":
        values = _text(model, parameters, asked, name)
        if "input_features" in parameters and hasattr(model, "get_text_features"):  # CLAP
            audio = model.config.audio_config
            channels = 4 if audio.enable_fusion else 1
            values["input_features"] = f"1x{channels}x{audio.spec_size}x{audio.num_mel_bins}"
            values["is_longer"] = "1x1:bool:zeros"
    elif main == "pixel_values":
        values = {main: _image(model)}
    elif main in ("input_values", "input_features"):
        sound = _sound(model.config, main, None if decodes else asked)
        values = {main: sound} if sound else {}
    if values and decodes:
        values["decoder_input_ids"] = _tokens(model, asked, name, "decoder")[1]
    return values


def inputs_for(model: Any, parameters: list[str], seq_len: int | None, name: str) -> Inputs | None:
    """Returns inputs made from the config, or None for an unknown library or kind of model."""
    if is_from_transformers(model):
        parameters, model = all_parameters(model, parameters), without_adapters(model)
        values = _for_transformers(model, parameters, seq_len, name)
        has_length = bool(values.keys() - {"pixel_values"})
        inputs = multimodal.as_inputs(values) if values else None
    elif isinstance(known := getattr(model, "pretrained_cfg", None), dict):
        channels, *sides = known.get("input_size", (3, _USUAL_SIDE, _USUAL_SIDE))
        sides = getattr(getattr(model, "patch_embed", None), "img_size", None) or sides
        channels = getattr(model, "in_chans", channels)
        has_length, inputs = False, parse_inputs(["x".join(map(str, [1, channels, *sides]))])
    else:
        return None
    if inputs and seq_len and not has_length:
        raise UsageError(
            f"{name} takes images, which have no --seq-len.", "Set their size with --input."
        )
    return inputs


def inputs_beside(model: Any, parameters: list[str], given: Values, name: str) -> Inputs | None:
    """Returns the usual inputs, to complete a batch of real data that lacks some of them.

    A generated prompt must match the real image. A real prompt has no placeholder for an image, so
    it gets one only if the model requires it.
    """
    if not is_from_transformers(model) or hasattr(model, "get_text_features"):
        return inputs_for(model, parameters, None, name)
    base, every = without_adapters(model), all_parameters(model, parameters)
    if not multimodal.kind_taken(base, every):
        return inputs_for(model, parameters, None, name)
    if "input_ids" in given:
        return inputs_for(model, parameters, None, name) if _needs_image(base) else None
    rows = len(given.get("image_grid_thw", next(iter(given.values()))))
    first = {key: value[: len(value) // rows] for key, value in given.items()}
    return multimodal.as_inputs(_with_medium(base, every, None, name, first))


def _needs_image(model: Any) -> bool:
    return bool(model.main_input_name == "pixel_values")
