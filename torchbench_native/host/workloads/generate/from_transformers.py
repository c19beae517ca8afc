"""Generates with a transformers model's own `generate`: greedily, ignoring end-of-text tokens."""

import contextlib
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.host.counting.memory import tensor_bytes
from torchbench_native.host.inputs import feeding
from torchbench_native.host.workloads.generate import greedy
from torchbench_native.host.workloads.generate.interface import Generator, OnToken
from torchbench_native.models.inputs import config_inputs, multimodal
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.options import USUAL_NEW_TOKENS
from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics
from torchbench_native.spec import ModelSpec

# These override the caller's own arguments too.
_SAME_WORK = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
_EARLY_ENDS = {"eos_token_id", "forced_eos_token_id", "max_time", "stop_strings"}
_LENGTHS = {"max_new_tokens", "max_length", "min_length"}
_ONE_FOR_EACH_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states")
_WHISPERS_START = 4  # tokens: the start, the language, the task and "no timestamps"


def can_generate(model: Runnable) -> bool:
    module = compile_internals.uncompiled(model.module)
    is_whole = compile_internals.uncompiled(model.function) is module
    if not is_whole or not config_inputs.is_from_transformers(module):
        return False
    return hasattr(module, "generate") and bool(_generating_parts(module))


def _generating_parts(module: torch.nn.Module) -> list[Any]:
    """Returns the submodules that can generate.

    A captioning model or an adapter's wrapper delegates to a language model inside it.
    """
    parts: list[Any] = [each for each in module.modules() if hasattr(type(each), "can_generate")]
    return [each for each in parts if each.can_generate()]


class _Streamer:
    """The streamer that `generate` passes each token to, on the CPU, after the prompt."""

    def __init__(self, on_token: OnToken) -> None:
        self._on_token, self.count = on_token, -1

    def put(self, tokens: torch.Tensor) -> None:
        self.count += 1
        if self.count:
            self._on_token(tokens)

    def end(self) -> None:
        pass


def _pad_on_the_left(values: dict[str, Any]) -> None:
    """Moves padding to the left, because a decoder continues from the end of each row."""
    mask = values.get("attention_mask")
    if mask is not None and "input_ids" in values:
        order = mask.argsort(dim=1, stable=True)
        for name in values.keys() & _ONE_FOR_EACH_TOKEN:
            values[name] = values[name].gather(1, order)


def _bytes_per_token(layers: Iterable[Any]) -> int:
    """The KV cache's bytes per token. Keys and values are batch x heads x tokens x head size."""
    pairs = ((getattr(e, "keys", None), getattr(e, "values", None)) for e in layers)
    held = [each for pair in pairs for each in pair if isinstance(each, torch.Tensor)]
    return sum(e.size(1) * e.size(3) * e.element_size() for e in held if e.dim() == 4)


def _put_back(attributes: dict[str, Any], before: dict[str, Any]) -> None:
    for added in attributes.keys() - before.keys():
        del attributes[added]
    attributes.update(before)


class TransformersGenerator(Generator):
    """Generates with a transformers model.

    --compile compiles the forward pass and not `generate`, as transformers recommends.
    """

    def __init__(self, spec: ModelSpec, model: Runnable) -> None:
        self._spec, self._model, options = spec, model, spec.runtime_options
        self._wrapper = compile_internals.uncompiled(model.module)
        self._module = module = config_inputs.without_adapters(self._wrapper)
        self._has_encoder = bool(module.config.is_encoder_decoder)
        self.new_tokens = spec.work.new_tokens or USUAL_NEW_TOKENS
        self._cache_kind = spec.work.cache or ("static" if options.compile else "dynamic")
        self._cache: Any = None
        self._parts = _generating_parts(module)
        # The attributes to replace on each part while requests run.
        self._replaced: dict[Any, dict[str, Any]] = {each: {} for each in self._parts}
        for part, attributes in self._replaced.items():
            if getattr(part, "generation_config", None):
                attributes["generation_config"] = greedy.greedy_config(part)
            if options.compile and part is self._decoding_part():
                attributes["forward"] = torch.compile(part.forward, mode=options.compile_mode)
        self._options: dict[str, Any] = dict(_SAME_WORK)
        if greedy.is_whisper(module):
            # Otherwise a timestamp token starts a new window.
            self._options["force_unique_generate_call"] = True
        self._options["return_dict_in_generate"] = False
        self._options["cache_implementation"] = "static" if self._cache_kind == "static" else None
        self._options["disable_compile"] = True  # on a GPU, a static cache would turn compiling on
        self._context = config_inputs.most_tokens(module)
        if self._context is not None:
            self.longest_prompt = self._context - (0 if self._has_encoder else self.new_tokens)

    def _decoding_part(self) -> Any:
        """The outermost part whose forward pass the library's own loop calls for each token."""
        from transformers import GenerationMixin

        own = (each for each in self._parts if type(each).generate is GenerationMixin.generate)
        return next(own, self._parts[0])

    def _check_fits(self, length: int) -> None:
        name, count = self._spec.name, self.new_tokens
        most = config_inputs.most_tokens(self._module, "decoder") if self._has_encoder else None
        has_languages = hasattr(getattr(self._module, "generation_config", None), "lang_to_id")
        start = _WHISPERS_START if has_languages else 1
        if most is not None and count > most - start:
            cause = (
                f"The decoder of {name} generates at most {most - start:,} tokens, not {count:,}."
            )
            raise UsageError(cause, "Lower --new-tokens.")
        if self.longest_prompt is not None and length > self.longest_prompt:
            cause = f"{name} has a context of {self._context:,} tokens, "
            cause += f"which is too short for a prompt of {length:,}"
            cause += "." if self._has_encoder else f" and {count:,} new tokens."
            raise UsageError(cause, "Lower --prompt-len or --new-tokens.")

    def _feed_with_room(self, length: int) -> feeding.Feed:
        """Builds the prompt, shortening its text if an image would overfill the context."""
        feed = feeding.choose_feed(self._spec.changed(seq_len=length), self._model)
        total = feed.turns[0].kwargs["input_ids"].size(-1)
        if self.longest_prompt and 0 < (excess := total - self.longest_prompt) < length:
            return self._feed_with_room(length - excess)
        return feed

    def feed(self) -> feeding.Feed:
        spec, work, main = self._spec, self._spec.work, self._module.main_input_name
        self._check_fits(work.seq_len or 1)
        if main == "input_ids" and not (work.inputs.given or work.data):
            length = config_inputs.checked_length(work.seq_len, self.longest_prompt, spec.name)
            feed = self._feed_with_room(length)
        else:
            feed = feeding.choose_feed(spec, self._model)
        # A captioning model creates its own prompt.
        omits_prompt = main != "input_ids" and not (work.inputs.given or work.seq_len)
        for turn in feed.turns:
            names = [main, *self._model.parameters[1:]]
            values = dict(zip(names, turn.args, strict=False)) | turn.kwargs
            turn.args = ()
            turn.kwargs = {k: v for k, v in values.items() if k not in _LENGTHS | _EARLY_ENDS}
            if omits_prompt and "input_ids" in values and work.data is None:
                turn.kwargs = {k: v for k, v in values.items() if k not in _ONE_FOR_EACH_TOKEN}
            if not work.inputs.given:
                turn.kwargs.pop("decoder_input_ids", None)  # only a plain forward pass needs these
            if work.data is not None and not self._has_encoder:
                _pad_on_the_left(turn.kwargs)
            if shape := self.prompt_shape(turn):
                self._check_fits(shape[1])
        feed.notices = [each for each in feed.notices if each.code != "carried_inputs"]
        return feed

    def prompt_shape(self, arguments: Arguments) -> tuple[int, int] | None:
        if (ids := arguments.kwargs.get("input_ids")) is None:
            return None
        if not isinstance(ids, torch.Tensor) or ids.dim() != 2 or ids.is_floating_point():
            cause = (
                f"The prompt of {self._spec.name} is {arguments}, but it must be rows of token ids."
            )
            raise UsageError(cause, "Give --prompt-len N, or text with --data FILE.")
        return ids.size(0), ids.size(1)

    def generate(self, on_token: OnToken, *args: Any, **kwargs: Any) -> Any:
        streamer = _Streamer(on_token)
        options = {"max_new_tokens": self.new_tokens} | kwargs | self._options
        options["min_new_tokens"] = options["max_new_tokens"]  # BLIP sets its own end token
        for part in self._parts:
            vars(part).pop("_previous_max_cache_length", None)  # this length would only ever grow
        output = self._wrapper.generate(*args, **options, streamer=streamer)
        if streamer.count != self.new_tokens:
            cause = f"{self._spec.name} streamed {max(streamer.count, 0):,} tokens, "
            cause += f"but each request must generate {self.new_tokens:,}."
            raise UsageError(cause, "Name a function that yields its tokens one by one.")
        return output

    def request_for_the_last(self, count: int, arguments: Arguments) -> Arguments | None:
        values: dict[str, Any] = arguments.kwargs | {"max_new_tokens": count}
        skipped = self.new_tokens - count
        if "cross_attention_mask" in values or not (self._has_encoder or "input_ids" in values):
            return None
        if self._has_encoder:
            rows = len(values[self._module.main_input_name])
            start = self._module.generation_config.decoder_start_token_id or 0
            values.setdefault("decoder_input_ids", torch.full((rows, 1), start))
        names = {"decoder_input_ids"} if self._has_encoder else set(_ONE_FOR_EACH_TOKEN)
        for name in names & values.keys():
            last = values[name][:, -1:].expand(-1, skipped)
            values[name] = torch.cat([values[name], last], dim=1)
        return Arguments((), values)

    def settings(self) -> Settings:
        return {"cache": self._cache_kind}

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        """Context manager that applies our generation settings, and restores the model on exit.

        No static cache is carried into or out of it, so none is reused.
        """
        with contextlib.ExitStack() as undo, greedy.without_warnings():
            for part, replaced in self._replaced.items():
                undo.callback(_put_back, vars(part), dict(vars(part)))
                vars(part).pop("_cache", None)  # left by an earlier call, and sized for that call
                vars(part).update(replaced)
            yield

    @contextlib.contextmanager
    def watching_the_cache(self) -> Iterator[None]:
        def keep(_module: Any, _args: Any, given: dict[str, Any], output: Any) -> None:
            # A model that updates its cache in place need not return it.
            passed = multimodal.setting(SimpleNamespace(**given), *_CACHE_NAMES)
            self._cache = multimodal.setting(output, *_CACHE_NAMES, default=passed)

        try:
            with contextlib.ExitStack() as hooks:
                for part in self._parts:
                    hooks.enter_context(part.register_forward_hook(keep, with_kwargs=True))
                yield
        finally:
            self._cache = None

    def cache_bytes(self) -> int:
        return tensor_bytes(self._cache)

    def cache_metrics(self) -> Metrics:
        found: Metrics = {}
        own = getattr(self._cache, "self_attention_cache", self._cache)
        if hasattr(own, "layers"):
            # Some models keep their cross-attention keys and values in the same cache.
            config = self._module.config.get_text_config()
            places = getattr(config, "cross_attention_layers", None) or ()
            growing = (each for place, each in enumerate(own.layers) if place not in places)
            found["kv_bytes_per_token"] = _bytes_per_token(growing)
        if (cross := getattr(self._cache, "cross_attention_cache", None)) is not None:
            found["cross_kv_bytes_per_token"] = _bytes_per_token(cross.layers)
        return found
