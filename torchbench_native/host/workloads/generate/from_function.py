"""Generates with any function that yields tokens. A token may be of any type."""

import asyncio
import contextlib
import inspect
import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.host.devices import accelerators
from torchbench_native.host.inputs import feeding
from torchbench_native.host.workloads.generate.interface import Generator, OnToken
from torchbench_native.models import trees
from torchbench_native.models.inputs import config_inputs
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable, from_callable
from torchbench_native.options import USUAL_NEW_TOKENS, RuntimeOptions
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax.inputs import Inputs, parse_inputs
from torchbench_native.text import counted

_COUNT_NAMES = ("max_new_tokens", "new_tokens", "max_tokens")
_VALUES = "0..99"  # token ids that exist in any vocabulary


class YieldingFunction(Generator):
    """Reads tokens from a function's iterator, and closes it once there are enough."""

    def __init__(self, spec: ModelSpec, model: Runnable) -> None:
        own = getattr(model.module, "generate", None)
        if inspect.isgeneratorfunction(own) and not spec.runtime_options.method:
            model = from_callable(own, RuntimeOptions())
        if model.function is None or model.runner is not None:
            raise self._yields_nothing(spec.name, "is a compiled file")
        if config_inputs.is_from_transformers(model.module) and not (
            spec.runtime_options.method or inspect.isgeneratorfunction(model.function)
        ):
            raise self._yields_nothing(spec.name, "does not generate")
        if spec.work.cache:
            cause = f"--cache is for transformers models, and {spec.name} manages its own cache."
            raise UsageError(cause, "Leave --cache out.")
        self._spec, self._model, self._function = spec, model, model.function
        self.new_tokens = spec.work.new_tokens or USUAL_NEW_TOKENS
        self._count_is_settled = spec.work.new_tokens is not None
        self._count_name = next((name for name in _COUNT_NAMES if name in model.parameters), None)
        self._loop: asyncio.AbstractEventLoop | None = None

    @staticmethod
    def _yields_nothing(name: str, reason: str) -> UsageError:
        advice = "Name a transformers model that has a language-model head, without --method, "
        advice += "or a function that yields each token as it is generated."
        return UsageError(f"{name} {reason}, so its tokens cannot be timed.", advice)

    def _texts(self) -> feeding.Feed:
        spec, examples = self._spec, self._spec.examples()
        if spec.work.seq_len or spec.work.inputs.given:
            cause = f"The prompts of {spec.name} are the unchanged texts of --data."
            raise UsageError(cause, "Leave --prompt-len and --input out.")
        batches = examples.batches(spec.work.batch_size or 1)[: spec.turns]
        texts = [[examples.items[place] for place in places] for places in batches]
        turns = [Arguments((rows if spec.work.batch_size else rows[0],), {}) for rows in texts]
        plain = spec.changed(data=None, batch_size=None, inputs=Inputs(turns[0].args, given=True))
        feed = feeding.choose_feed(plain, self._model)
        feed.turns = turns
        return feed

    def _random_prompt(self) -> feeding.Feed:
        spec = self._spec
        length = config_inputs.checked_length(spec.work.seq_len, None, spec.name)
        inputs = parse_inputs([f"1x{length}:int64:{_VALUES}"])
        feed = feeding.choose_feed(spec.changed(inputs=inputs, seq_len=None), self._model)
        message = f"The prompt of {spec.name} is a tensor of random tokens: {feed.turns[0]}."
        feed.notices.append(
            Notice("carried_inputs", message, "Choose another prompt with --input or --data.")
        )
        return feed

    def feed(self) -> feeding.Feed:
        spec, work, model = self._spec, self._spec.work, self._model
        names = model.parameters if work.seq_len else model.required
        if work.data is not None and spec.examples().kind == "text":
            feed = self._texts()
        elif work.inputs.given or work.data is not None:
            feed = feeding.choose_feed(spec, model)
        elif set(names) - {self._count_name}:
            feed = self._random_prompt()
        elif work.seq_len:
            raise UsageError(f"{spec.name} takes no prompt.", "Leave --prompt-len out.")
        else:
            feed = feeding.choose_feed(spec.changed(inputs=Inputs(given=True)), model)
        for turn in feed.turns:
            if self._count_name in model.parameters[len(turn.args) :]:
                turn.kwargs = {self._count_name: self.new_tokens} | turn.kwargs
        return feed

    def prompt_shape(self, arguments: Arguments) -> tuple[int, int] | None:
        first = next(iter(trees.tensors(arguments)), None)
        if first is None or first.is_floating_point() or first.dim() not in (1, 2):
            return None
        return first.numel() // first.size(-1), first.size(-1)

    async def _from_async(self, stream: AsyncIterator[Any], on_token: OnToken) -> None:
        count = 0
        try:
            async for token in stream:
                on_token(token)
                if (count := count + 1) == self.new_tokens:
                    break
        finally:
            if inspect.isasyncgen(stream):
                await stream.aclose()

    def generate(self, on_token: OnToken, *args: Any, **kwargs: Any) -> Any:
        stream, tokens = self._function(*args, **kwargs), []

        def take(token: Any) -> None:
            if isinstance(token, torch.Tensor) and accelerators.is_accelerator(token.device):
                # The token's kernels may only be queued so far.
                torch.accelerator.synchronize(token.device)
            on_token(token)
            tokens.append(token)

        if isinstance(stream, Iterator):
            for token in itertools.islice(stream, self.new_tokens):
                take(token)
            if inspect.isgenerator(stream):
                stream.close()
        elif isinstance(stream, AsyncIterator):
            self._loop = self._loop or asyncio.new_event_loop()
            self._loop.run_until_complete(self._from_async(stream, take))
        else:
            raise self._yields_nothing(self._spec.name, f"returned a {type(stream).__name__}")
        self._check_count(len(tokens))
        return tokens

    def _check_count(self, count: int) -> None:
        """Checks the number of tokens. Unless it was specified, the first request sets it."""
        if count < (self.new_tokens if self._count_is_settled else 2):
            cause = f"{self._spec.name} stopped after {counted(count, 'token')}, "
            cause += f"but each request must generate {self.new_tokens}."
            raise UsageError(cause, "Have it ignore the end-of-text token, or lower --new-tokens.")
        self.new_tokens, self._count_is_settled = count, True

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._loop is not None:
                self._loop.close()
            self._loop = None
