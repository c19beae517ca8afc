"""Makes a transformers model decode greedily, whatever its generation_config says."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any

_TOKEN_IDS = ("bos_token_id", "pad_token_id", "decoder_start_token_id")
# Whisper's options that make it decode a window again.
_RETRIES = ("compression_ratio_threshold", "logprob_threshold", "no_speech_threshold")
_ENGLISH = "<|en|>"


def is_whisper(model: Any) -> bool:
    """Whether the model decodes window by window, as Whisper does."""
    return "force_unique_generate_call" in inspect.signature(model.generate).parameters


def greedy_config(model: Any) -> Any:
    """Returns a copy of the model's generation config, without decoding options or an end token.

    Only the options to keep are listed, so any option that a later release adds is reset too.
    """
    from transformers import GenerationConfig

    config = copy.deepcopy(model.generation_config)
    for name, unset in vars(GenerationConfig()).items():
        if name not in _TOKEN_IDS and not name.startswith("_"):
            setattr(config, name, unset)
    for name in (*_RETRIES, "return_timestamps", "condition_on_prev_tokens"):
        if hasattr(config, name):
            setattr(config, name, None)
    if (languages := getattr(config, "lang_to_id", None)) and not getattr(config, "language", None):
        # Detecting the language would take another pass of both the encoder and the decoder.
        config.language = _ENGLISH if _ENGLISH in languages else next(iter(languages))
    if is_whisper(model):  # Whisper strips padding from its output, and fails if nothing is left
        config.pad_token_id = model.config.vocab_size  # an id that is never generated
    return config


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """Context manager that silences warnings, which transformers would repeat in every request."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
