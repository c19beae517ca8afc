"""From the recorder's ledgers to the time of each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchbench_native._native import core

_FEWEST_TO_TRIM = 4


def _matrix(raw: bytearray, width: int) -> torch.Tensor | None:
    return torch.frombuffer(raw, dtype=torch.int64).view(-1, width).T.double() if raw else None


def _with_children(own: torch.Tensor, parents: Sequence[int]) -> torch.Tensor:
    total = own.clone(memory_format=torch.contiguous_format)
    for row in range(len(parents) - 1, 0, -1):
        total[parents[row]] += total[row]
    return total


def _quartiles(times: torch.Tensor) -> list[Any]:
    if times.size(1) < _FEWEST_TO_TRIM:
        return [None] * len(times)
    outer = (times.size(1) - 1) // 4
    return times.sort(dim=1).values[:, [outer, -1 - outer]].tolist()


@dataclass
class Times:
    """Each row's own nanoseconds in each call, as rows by calls."""

    host: torch.Tensor
    device: torch.Tensor | None
    calls: list[float]  # how often each row ran, in a call of the model

    @classmethod
    def of(
        cls, recorder: core.LayerRecorder, operators: bool, warmup: int = 0, summed: bool = False
    ) -> Times | None:
        """`summed` makes one call of all."""
        counts = recorder.operator_calls if operators else recorder.module_calls
        host, device = (_matrix(recorder.times(operators, on), len(counts)) for on in (False, True))
        if host is None:
            return None
        if summed:
            on_device = None if device is None else device.sum(1, keepdim=True)
            return cls(host.sum(1, keepdim=True), on_device, [*counts])
        calls = [count / host.size(1) for count in counts]
        return cls(host[:, warmup:], None if device is None else device[:, warmup:], calls)

    @property
    def totals(self) -> list[float]:
        """The host's time is only that of launching, unless the host is the slower."""
        host = self.host.sum(dim=0)
        return (host if self.device is None else host.maximum(self.device.sum(dim=0))).tolist()

    def merged(self, groups: Sequence[int], count: int) -> Times:
        """`groups` has the new row of each row."""
        index = torch.tensor(groups, device="cpu")

        def merge(times: torch.Tensor) -> torch.Tensor:
            return times.new_zeros(count, times.size(1)).index_add_(0, index, times)

        calls = merge(self.host.new_tensor(self.calls)[:, None])[:, 0].tolist()
        return Times(merge(self.host), None if self.device is None else merge(self.device), calls)

    def fields(self, parents: Sequence[int], alike: bool) -> list[dict[str, Any]]:
        """Means, since medians would not add up.

        Calls that are `alike` differ only by noise, so only the middle half, by total, is used.
        """
        order = (self.host if self.device is None else self.device).sum(dim=0).argsort()
        quarter = len(order) // _FEWEST_TO_TRIM if alike else 0
        typical = order[quarter : len(order) - quarter]
        columns: dict[str, list[Any]] = {}
        for prefix, own in (("", self.host), ("device_", self.device)):
            if own is not None:
                for name, times in (("self", own), ("total", _with_children(own, parents))):
                    columns[f"{prefix}{name}_ns"] = times[:, typical].mean(dim=1).tolist()
                    columns[f"{prefix}{name}_quartiles_ns"] = _quartiles(times)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
