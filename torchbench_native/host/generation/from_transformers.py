"""A model of transformers, through its own `generate`: greedy, and deaf to the end of a text."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.host import feeding
from torchbench_native.host.analysis.memory import tensor_bytes, weight_bytes
from torchbench_native.host.generation.interface import Generator, OnToken
from torchbench_native.models import config_inputs, torch_private
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.options import USUAL_NEW_TOKENS
from torchbench_native.results.contents import Metrics, Settings
from torchbench_native.spec import ModelSpec

# Whatever the model's own generation_config says.
_SAME_WORK = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
_NO_EARLY_END = dict.fromkeys(("eos_token_id", "forced_eos_token_id", "max_time", "stop_strings"))
_ITS_OWN_LENGTHS = dict.fromkeys(("max_length", "min_length"))
_ONE_FOR_EACH_TOKEN = ("input_ids", "attention_mask", "token_type_ids")
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")


def can_generate(model: Runnable) -> bool:
    module = torch_private.uncompiled(model.module)
    is_whole = torch_private.uncompiled(model.function) is module
    return is_whole and config_inputs.is_from_transformers(module) and module.can_generate()


class _Streamer:
    """What `generate` hands each token to, on the CPU. It is given the prompt first."""

    def __init__(self, on_token: OnToken) -> None:
        self._on_token, self.count = on_token, -1

    def put(self, tokens: torch.Tensor) -> None:
        self.count += 1
        if self.count:
            self._on_token(tokens)

    def end(self) -> None:
        pass


def _pad_on_the_left(values: dict[str, Any]) -> None:
    """A decoder goes on from the last place in each row."""
    mask = values.get("attention_mask")
    if mask is not None and "input_ids" in values:
        order = mask.argsort(dim=1, stable=True)
        for name in values.keys() & _ONE_FOR_EACH_TOKEN:
            values[name] = values[name].gather(1, order)


def _bytes_per_token(cache: Any) -> int:
    """Each layer holds keys and values of rows x heads x tokens x head size."""
    pairs = ((getattr(e, "keys", None), getattr(e, "values", None)) for e in cache.layers)
    held = [each for pair in pairs for each in pair if isinstance(each, torch.Tensor)]
    return sum(e.size(1) * e.size(3) * e.element_size() for e in held if e.dim() == 4)


class TransformersGenerator(Generator):
    """With --compile, it is the forward pass that is compiled, as transformers advises."""

    def __init__(self, spec: ModelSpec, model: Runnable) -> None:
        self._spec, self._model, options = spec, model, spec.runtime_options
        self._module = module = torch_private.uncompiled(model.module)
        self._has_encoder = bool(module.config.is_encoder_decoder)
        self.new_tokens = spec.work.new_tokens or USUAL_NEW_TOKENS
        self._cache_kind = spec.work.cache or ("static" if options.compile else "dynamic")
        self._cache: Any = None
        self._compiled = None
        if options.compile:
            self._compiled = torch.compile(module.forward, mode=options.compile_mode)
        self._options = _SAME_WORK | _NO_EARLY_END | _ITS_OWN_LENGTHS
        self._options["return_dict_in_generate"] = False
        self._options["cache_implementation"] = "static" if self._cache_kind == "static" else None
        self._options["disable_compile"] = True  # on a GPU, a static cache would set it off
        self._context = config_inputs.most_tokens(module)
        if self._context is not None:
            self.longest_prompt = self._context - (0 if self._has_encoder else self.new_tokens)

    def _check_fits(self, length: int) -> None:
        name, count = self._spec.name, self.new_tokens
        most = config_inputs.most_tokens(self._module, "decoder") if self._has_encoder else None
        if most is not None and count >= most:
            cause = f"The decoder of {name} makes at most {most - 1:,} tokens, not {count:,}."
            raise UsageError(cause, "Lower --new-tokens.")
        if self.longest_prompt is not None and length > self.longest_prompt:
            cause = f"{name} has a context of {self._context:,} tokens, "
            cause += f"which is too short for a prompt of {length:,}"
            cause += "." if self._has_encoder else f" and {count:,} new ones."
            raise UsageError(cause, "Lower --prompt-len or --new-tokens.")

    def feed(self) -> feeding.Feed:
        spec, work = self._spec, self._spec.work
        self._check_fits(work.seq_len or 1)
        makes_prompt = not (work.inputs.given or work.data or work.seq_len)
        if makes_prompt and self._module.main_input_name == "input_ids":
            usual = config_inputs.checked_length(None, self.longest_prompt, spec.name)
            spec = spec.changed(seq_len=usual)
        feed = feeding.choose_feed(spec, self._model)
        for turn in feed.turns:
            names = [self._module.main_input_name, *self._model.parameters[1:]]
            turn.kwargs, turn.args = dict(zip(names, turn.args, strict=False)) | turn.kwargs, ()
            turn.kwargs.pop("max_new_tokens", None)
            if not work.inputs.given:
                turn.kwargs.pop("decoder_input_ids", None)  # which a forward pass would need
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
            cause = f"The prompt of {self._spec.name} is {arguments}, and not rows of token ids."
            raise UsageError(cause, "Give --prompt-len N, or text with --data FILE.")
        return ids.size(0), ids.size(1)

    def generate(self, on_token: OnToken, *args: Any, **kwargs: Any) -> Any:
        streamer = _Streamer(on_token)
        options = {"max_new_tokens": self.new_tokens} | kwargs | self._options
        options["min_new_tokens"] = options["max_new_tokens"]  # Whisper keeps its end token
        vars(self._module).pop("_previous_max_cache_length", None)  # it would only ever grow
        output = self._module.generate(*args, **options, streamer=streamer)
        if streamer.count != self.new_tokens:
            cause = f"{self._spec.name} handed over {max(streamer.count, 0):,} tokens, "
            cause += f"and each request must make {self.new_tokens:,}."
            raise UsageError(cause, "Name a function that yields its tokens one by one.")
        return output

    def request_for_the_last(self, count: int, arguments: Arguments) -> Arguments | None:
        values: dict[str, Any] = arguments.kwargs | {"max_new_tokens": count}
        skipped = self.new_tokens - count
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
        """The model is left without our forward, and without a static cache that it would reuse."""
        attributes = vars(self._module)
        before = dict(attributes)
        attributes.pop("_cache", None)  # of an earlier call, and of its size
        if self._compiled is not None:
            attributes["forward"] = self._compiled
        try:
            yield
        finally:
            for added in attributes.keys() - before.keys():
                del attributes[added]
            attributes.update(before)

    @contextlib.contextmanager
    def watching_the_cache(self) -> Iterator[None]:
        def keep(_module: Any, _inputs: Any, output: Any) -> None:
            caches = (each for each in output.values() if hasattr(each, "get_seq_length"))
            self._cache = next(caches, None)

        try:
            with self._module.register_forward_hook(keep):
                yield
        finally:
            self._cache = None

    def cache_bytes(self) -> int:
        return tensor_bytes(self._cache)

    def cache_metrics(self) -> Metrics:
        found: Metrics = {}
        own = getattr(self._cache, "self_attention_cache", self._cache)
        if hasattr(own, "layers"):
            found["kv_bytes_per_token"] = _bytes_per_token(own)
        if (cross := getattr(self._cache, "cross_attention_cache", None)) is not None:
            found["cross_kv_bytes_per_token"] = _bytes_per_token(cross)
        return found

    def _share_of_experts(self, rows: int) -> float:
        """How many of them a token of each row is expected to reach, if all are as likely."""
        config = self._module.config.get_text_config()
        counts = (getattr(config, each, None) for each in _EXPERT_COUNTS)
        count, each_takes = next(filter(None, counts), 0), getattr(config, "num_experts_per_tok", 0)
        return 1 - (1 - each_takes / count) ** rows if count and each_takes else 1

    def weights_read(self, rows: int) -> int | None:
        """Without an encoder's, idle experts, and tables of which it looks up only a row."""
        module = self._module
        head = module.get_output_embeddings()
        is_one_part = not self._has_encoder and module.config.get_text_config() is module.config
        used = (
            [module] if is_one_part else [e for e in (module.get_decoder(), head) if e is not None]
        )
        parts = [each for part in used for each in part.named_modules()]
        tables = [each for _, each in parts if isinstance(each, torch.nn.Embedding)]
        tables = [each for each in tables if each.weight is not getattr(head, "weight", None)]
        experts = weight_bytes(*(each for name, each in parts if name.endswith(".experts")))
        idle = round(experts * (1 - self._share_of_experts(rows)))
        return weight_bytes(*used) - weight_bytes(*tables) - idle
