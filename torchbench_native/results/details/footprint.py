"""The memory that one call holds, in parts, at each moment when it may be highest."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from torchbench_native.results.contents import Settings
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice

# Bytes of weights, gradients, optimizer_state, cache, activations and temporaries.
Parts = dict[str, int]
_SAME_AT_ANY_SIZE = ("weights", "optimizer_state", "libraries")


def _along_line(first: Parts, second: Parts, steps: float) -> Parts:
    """Extrapolates linearly to `steps` beyond `first`, where `second` is one step."""
    moved = {k: max(0, round(first[k] + steps * (second[k] - first[k]))) for k in first}
    return moved | {k: max(first[k], second[k]) for k in _SAME_AT_ANY_SIZE if k in first}


@dataclass
class Footprint:
    """The memory of one call, by part, at each moment that may be its peak.

    The peak's moment depends on the batch size. For small batches it is the optimiser's step.
    """

    moments: dict[str, Parts]
    metrics: Metrics = field(default_factory=Metrics)  # other metrics from the same call
    settings: Settings = field(default_factory=Settings)
    notices: list[Notice] = field(default_factory=list)
    length: int | None = None  # the input length in tokens, if --seq-len can set it
    longest: int | None = None  # the model's maximum length
    overheads: Parts = field(default_factory=dict)  # libraries, workspaces, allocator, untouched

    @property
    def parts(self) -> Parts:
        return max(self.moments.values(), key=lambda each: sum(each.values()))

    @property
    def peak_bytes(self) -> int:
        return sum(self.parts.values())

    @property
    def process_bytes(self) -> int:
        """All that the process, or its share of a device, holds at the peak."""
        return self.peak_bytes + sum(self.overheads.values())

    def as_metrics(self) -> Metrics:
        most = {name: max(each[name] for each in self.moments.values()) for name in self.parts}
        own: Metrics = {"peak_bytes": self.peak_bytes, "memory_parts": self.parts}
        if self.overheads:
            own |= {"process_bytes": self.process_bytes, "overhead_parts": self.overheads}
        return own | {"memory_parts_at_most": most} | self.metrics

    def towards(self, other: Footprint, steps: float) -> Footprint:
        """Extrapolates each moment linearly towards `other`, which is one step away."""
        shared = (name for name in self.moments if name in other.moments)
        moments = {n: _along_line(self.moments[n], other.moments[n], steps) for n in shared}
        overheads = _along_line(self.overheads, other.overheads, steps)
        return replace(self, moments=moments, overheads=overheads)
