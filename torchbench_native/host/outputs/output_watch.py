"""Keeps a model's first output, and checks its outputs for signs of trouble."""

from collections.abc import Sequence
from typing import Any

import torch

from torchbench_native.host.outputs.caching import CacheDetector
from torchbench_native.models import outputs
from torchbench_native.redaction import redacted
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec


class OutputWatch:
    """Inspects the first outputs of a model, and the time of each block of calls."""

    def __init__(self, spec: ModelSpec, keeps_first: bool, looks_for_a_cache: bool) -> None:
        """Starts watching.

        `keeps_first` is False where a kept output would inflate the memory of a cold start or a
        count.
        """
        self._spec, self._keeps_first = spec, keeps_first
        self._caching = CacheDetector() if looks_for_a_cache else None
        self._seen = 0
        self.quickest_ns = float("inf")
        self.first: dict[str, torch.Tensor] = {}
        self.metrics: Metrics = {}

    @property
    def wants_output(self) -> bool:
        return self._seen < (2 if self._caching else 1)

    def see(self, output: Any, given: Sequence[torch.Tensor]) -> None:
        """Inspects one output. `given` holds the model's inputs and weights."""
        spec, self._seen = self._spec, self._seen + 1
        if self._seen > 1:
            assert self._caching is not None
            self._caching.see_second(output)
            return
        outputs.refuse_unfinished(output, spec.name, spec.source.code is not None)
        if spec.work.print_output:
            self.metrics["output"] = redacted(str(output), is_a_name=True)
        self.first = outputs.numbers_in(output) if self._keeps_first else {}
        if self._caching:
            self._caching.see_first(output, given)

    def see_time(self, nanoseconds: float) -> None:
        self.quickest_ns = min(self.quickest_ns, nanoseconds)
        if self._caching:
            self._caching.see_time(nanoseconds)

    @property
    def suspects_a_cache(self) -> bool:
        return bool(self._caching and self._caching.notices(self._spec.name))

    def notices(self, inputs: list[torch.Tensor], weights: list[torch.Tensor]) -> list[Notice]:
        found = outputs.value_notices(self._spec.name, [*self.first.values()], inputs, weights)
        return found + (self._caching.notices(self._spec.name) if self._caching else [])
