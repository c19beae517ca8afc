"""What a maker of tokens must do."""

import contextlib
from collections.abc import Callable
from typing import Any

from torchbench_native.host.inputs.feeding import Feed
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics

OnToken = Callable[[Any], None]  # is given a token, or one for each row of the batch


class Generator:
    """It is made from a ModelSpec and a Runnable. The defaults suit one that shows no cache."""

    new_tokens: int
    longest_prompt: int | None = None

    def feed(self) -> Feed:
        raise NotImplementedError

    def generate(self, on_token: OnToken, *args: Any, **kwargs: Any) -> Any:
        """One request, from a new cache."""
        raise NotImplementedError

    def prompt_shape(self, arguments: Arguments) -> tuple[int, int] | None:
        """Rows and tokens, where the prompt is made of tokens."""
        raise NotImplementedError

    def request_for_the_last(self, count: int, arguments: Arguments) -> Arguments | None:
        """One whose prompt is so long that it ends as `arguments` would, after so many tokens."""
        return None

    def settings(self) -> Settings:
        return {}

    def conditions(self) -> contextlib.AbstractContextManager[object]:
        """For each block of requests."""
        return contextlib.nullcontext()

    def watching_the_cache(self) -> contextlib.AbstractContextManager[object]:
        """The next two answer only meanwhile."""
        return contextlib.nullcontext()

    def cache_bytes(self) -> int:
        return 0

    def cache_metrics(self) -> Metrics:
        return {}
