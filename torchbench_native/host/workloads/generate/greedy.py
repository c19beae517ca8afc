"""Makes a model of transformers decode greedily, whatever its generation_config says."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any

_TOKEN_IDS = ("bos_token_id", "pad_token_id", "decoder_start_token_id")
# Whisper's own, which make it decode a window again or add timestamps.
_RETRIES = ("compression_ratio_threshold", "logprob_threshold", "no_speech_threshold")
_ENGLISH = "<|en|>"


def is_whisper(model: Any) -> bool:
    """Whether it decodes as Whisper does, window by window."""
    return "force_unique_generate_call" in inspect.signature(model.generate).parameters


def greedy_config(model: Any) -> Any:
    """A copy of its own, without the library's decoding options and without an end token.

    Only what to keep is listed, so an option that a later release adds is reset too.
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
        # Detecting it would take another pass of both the encoder and the decoder.
        config.language = _ENGLISH if _ENGLISH in languages else next(iter(languages))
    if is_whisper(model):  # it cuts padding off its output, and fails if nothing is left
        config.pad_token_id = model.config.vocab_size  # which it can never make
    return config


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """The library would print the same remarks on our options in every timed request."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
