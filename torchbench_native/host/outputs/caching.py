"""Detects a model that caches its output, so that the measured time is that of a lookup."""

from collections.abc import Sequence
from typing import Any

import torch

from torchbench_native.models import trees
from torchbench_native.results.notices import Notice
from torchbench_native.text import duration

_CALL_ALONE_NS = 20_000  # enough for a module call plus a lookup
_NO_OPERATOR_NS = 1_000  # no torch operator called from Python is this fast
_FIRST_CALL_RATIO = 10
_REAL_WORK_NS = 200_000


class CacheDetector:
    """Looks for signs of caching in the first two outputs and in the times of calls."""

    def __init__(self) -> None:
        self._first: Any = None
        self._repeats = False
        self._first_ns: float | None = None
        self._quickest_ns = float("inf")

    def see_first(self, output: Any, given: Sequence[torch.Tensor]) -> None:
        """Notes the first output. It ignores `given`: inputs and weights returned unchanged."""
        known = set(map(id, given))
        made = (each for each in trees.leaves(output) if id(each) not in known)
        self._first = next(filter(_holds_numbers, made), None)

    def see_second(self, output: Any) -> None:
        first, self._first = self._first, None
        self._repeats = first is not None and any(each is first for each in trees.leaves(output))

    def see_time(self, nanoseconds: float) -> None:
        if self._first_ns is None:
            self._first_ns = nanoseconds
        self._quickest_ns = min(self._quickest_ns, nanoseconds)

    def notices(self, name: str) -> list[Notice]:
        first, later = self._first_ns or 0, self._quickest_ns
        # A repeated tensor may also be a buffer that each call refills, but then the call is not
        # this fast.
        if self._repeats and later < max(_CALL_ALONE_NS, first / _FIRST_CALL_RATIO):
            message = f"{name} returns the same object from every call, in {duration(later)}."
        elif later < _NO_OPERATOR_NS and first > _REAL_WORK_NS:
            message = (
                f"{name} took {duration(first)} on its first call, and {duration(later)} after "
                "that."
            )
        else:
            return []
        advice = (
            "If the model caches its output, this is only the time of the lookup. Turn the cache "
            "off."
        )
        return [Notice("cached_output", message, advice)]


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or trees.is_array(value)
