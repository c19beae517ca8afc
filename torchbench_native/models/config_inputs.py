"""Valid inputs for a model of transformers or timm, made from its config."""

from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.syntax.inputs import Inputs, parse_inputs

_USUAL_TOKENS = 128
_USUAL_SAMPLES, _USUAL_FRAMES = 80_000, 500  # five seconds of sound
_USUAL_SIDE, _DETECTORS_SIDE = 224, 800
_POSITIONS = ("max_position_embeddings", "n_positions", "max_target_positions")


def is_from_transformers(model: Any) -> bool:
    return hasattr(model, "main_input_name") and hasattr(model, "config")


def _part(config: Any, *names: str) -> Any:
    """A composite model has a config for each of its parts."""
    parts = (getattr(config, name, None) for name in names)
    return next((each for each in parts if hasattr(each, "model_type")), config)


def most_tokens(model: Any, *part: str) -> int | None:
    """None where positions are relative, as T5's are."""
    config = _part(model.config, *part or ("text_config", "encoder"))
    if hasattr(config, "relative_attention_num_buckets") and not hasattr(config, _POSITIONS[0]):
        return None
    most = next(filter(None, (getattr(config, name, None) for name in _POSITIONS)), None)
    # RoBERTa and its kin count positions from just after the padding's.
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
    kind, values = type(model).__name__, f"0..{_part(model.config, *part).vocab_size - 1}"
    if model.config.is_encoder_decoder and kind.endswith("ForSequenceClassification"):
        end = model.config.eos_token_id  # of which every row must have the same number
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


def _for_transformers(
    model: Any, parameters: list[str], asked: int | None, name: str
) -> dict[str, str]:
    main, texts = model.main_input_name, {}
    pairs_with_images = hasattr(model, "get_text_features") and "pixel_values" in parameters
    decodes = model.config.is_encoder_decoder and "decoder_input_ids" in parameters
    if main == "input_ids" or pairs_with_images:
        shape, texts["input_ids"] = _tokens(model, asked, name, "text_config", "encoder")
        if "attention_mask" in parameters:
            texts["attention_mask"] = f"{shape}:int64:ones"
    if main == "pixel_values" or pairs_with_images:
        texts["pixel_values"] = _image(model)
    if main in ("input_values", "input_features"):
        if not (sound := _sound(model.config, main, None if decodes else asked)):
            return {}
        texts[main] = sound
    if texts and decodes:
        texts["decoder_input_ids"] = _tokens(model, asked, name, "decoder")[1]
    return texts


def inputs_for(model: Any, parameters: list[str], seq_len: int | None, name: str) -> Inputs | None:
    """None for a model of another library, or of a kind that we do not know."""
    if is_from_transformers(model):
        texts = _for_transformers(model, parameters, seq_len, name)
        has_length = bool(texts.keys() - {"pixel_values"})
        given = [f"{key}={text}" for key, text in texts.items()]
    elif isinstance(known := getattr(model, "pretrained_cfg", None), dict):
        channels, *sides = known.get("input_size", (3, _USUAL_SIDE, _USUAL_SIDE))
        sides = getattr(getattr(model, "patch_embed", None), "img_size", None) or sides
        channels = getattr(model, "in_chans", channels)
        has_length, given = False, ["x".join(map(str, [1, channels, *sides]))]
    else:
        return None
    if given and seq_len and not has_length:
        raise UsageError(
            f"{name} takes images, which have no --seq-len.", "Size them with --input."
        )
    return parse_inputs(given) if given else None
