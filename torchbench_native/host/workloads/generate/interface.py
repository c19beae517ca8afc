"""The interface of a token generator."""

import contextlib
from collections.abc import Callable
from typing import Any

from torchbench_native.host.inputs.feeding import Feed
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics

OnToken = Callable[[Any], None]  # receives a token, or one token for each row of the batch


class Generator:
    """Generates tokens with a model. It is constructed from a ModelSpec and a Runnable.

    The default methods suit a generator whose cache cannot be inspected.
    """

    new_tokens: int
    longest_prompt: int | None = None

    def feed(self) -> Feed:
        raise NotImplementedError

    def generate(self, on_token: OnToken, *args: Any, **kwargs: Any) -> Any:
        """Runs one request, starting with an empty cache."""
        raise NotImplementedError

    def prompt_shape(self, arguments: Arguments) -> tuple[int, int] | None:
        """Returns the batch size and prompt length, or None if the prompt is not tokens."""
        raise NotImplementedError

    def request_for_the_last(self, count: int, arguments: Arguments) -> Arguments | None:
        """Returns a request that reproduces the last `count` tokens' shapes, by a longer prompt."""
        return None

    def settings(self) -> Settings:
        return {}

    def conditions(self) -> contextlib.AbstractContextManager[object]:
        """A context manager that each block of requests runs in."""
        return contextlib.nullcontext()

    def watching_the_cache(self) -> contextlib.AbstractContextManager[object]:
        """A context manager inside which `cache_bytes` and `cache_metrics` are valid."""
        return contextlib.nullcontext()

    def cache_bytes(self) -> int:
        return 0

    def cache_metrics(self) -> Metrics:
        return {}
