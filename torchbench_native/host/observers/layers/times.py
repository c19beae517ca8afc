"""Computes the time of each row from the recorder's ledgers."""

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
    """The self time in nanoseconds of each row in each call, as matrices of rows by calls."""

    host: torch.Tensor
    device: torch.Tensor | None
    calls: list[float]  # how often each row ran per call of the model
    backward: torch.Tensor | None = None  # the part of the time spent in a backward pass, if any

    @classmethod
    def of(
        cls, recorder: core.LayerRecorder, operators: bool, warmup: int = 0, summed: bool = False
    ) -> Times | None:
        """Reads the times from a recorder. With `summed`, all calls are added up into one."""
        counts = recorder.operator_calls if operators else recorder.module_calls
        width = len(counts) if operators else 2 * len(counts)
        host, device = (_matrix(recorder.times(operators, on), width) for on in (False, True))
        if host is None:
            return None
        calls = [count if summed else count / host.size(1) for count in counts]

        def by_pass(times: torch.Tensor) -> torch.Tensor:
            kept = times.sum(1, keepdim=True) if summed else times[:, warmup:]
            return kept.reshape(width // len(counts), len(counts), kept.size(1))

        backward = by_pass(host if device is None else device)[1:].sum(0)
        on_device = None if device is None else by_pass(device).sum(0)
        return cls(by_pass(host).sum(0), on_device, calls, backward if backward.any() else None)

    @property
    def totals(self) -> list[float]:
        """The time of each call: the longer of its host time and its device time."""
        host = self.host.sum(dim=0)
        return (host if self.device is None else host.maximum(self.device.sum(dim=0))).tolist()

    def by_stretch(self, count: int) -> list[list[float]]:
        """Returns each row's median self time in `count` consecutive stretches of the calls."""
        times = self.host if self.device is None else self.device
        parts = times.tensor_split(min(count, times.size(1)), dim=1)
        return torch.stack([each.median(dim=1).values for each in parts], dim=1).tolist()

    def merged(self, groups: Sequence[int], count: int) -> Times:
        """Adds rows together. `groups` gives the new row index for each existing row."""
        index = torch.tensor(groups, device="cpu")

        def merge(times: torch.Tensor) -> torch.Tensor:
            return times.new_zeros(count, times.size(1)).index_add_(0, index, times)

        calls = merge(self.host.new_tensor(self.calls)[:, None])[:, 0].tolist()
        device, backward = (None if e is None else merge(e) for e in (self.device, self.backward))
        return Times(merge(self.host), device, calls, backward)

    def fields(self, parents: Sequence[int], alike: bool) -> list[dict[str, Any]]:
        """Returns each row's time columns. They are means, because medians would not add up.

        Calls that are `alike` differ only by noise, so only the middle half of them by total time
        is used.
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
        if (own := self.backward) is not None:
            for name, times in (("self", own), ("total", _with_children(own, parents))):
                columns[f"backward_{name}_ns"] = times[:, typical].mean(dim=1).tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
