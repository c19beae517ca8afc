"""The rows of a count or a profile."""

from typing import Literal

from msgspec import Struct

_ROOT = "(root)"
UNEXPLAINED = "(unexplained)"  # the path of the change that makes the rest add up to the verdict
Quartiles = tuple[float, float]


class Counts(Struct):
    """A model's size and its work per call. Weight counts are None if its file hides them."""

    parameters: int | None
    trainable_parameters: int | None
    parameter_bytes: int | None
    buffers: int | None
    buffer_bytes: int | None
    macs: int
    flops: int
    activations: int
    uncounted: list[str]  # operators that have no formula, and are left out of the counts
    data_dependent: list[str]

    def __str__(self) -> str:
        weights = "" if self.parameters is None else f"{self.parameters:,} parameters, "
        if self.uncounted and not self.macs:
            return f"{weights}unknown MACs"
        return f"{weights}{'at least ' if self.uncounted else ''}{self.macs:,} MACs"


class Layer(Struct, omit_defaults=True):
    """A module (with its submodules), an operator or a type. None means unknown or not measured."""

    path: str
    type: str
    calls: int | float | None
    self_ns: float | None = None  # the time excluding submodules; most other figures include them
    total_ns: float | None = None
    self_quartiles_ns: Quartiles | None = None
    total_quartiles_ns: Quartiles | None = None
    device_self_ns: float | None = None
    device_total_ns: float | None = None
    device_self_quartiles_ns: Quartiles | None = None
    device_total_quartiles_ns: Quartiles | None = None
    share: float | None = None
    output_shapes: list[list[int]] | None = None
    parameters: int | None = None
    trainable_parameters: int | None = None
    parameter_bytes: int | None = None
    buffers: int | None = None
    buffer_bytes: int | None = None
    macs: int | None = None
    flops: int | None = None
    activations: int | None = None
    uncounted: bool = False
    gflops_per_second: float | None = None
    moved_bytes: int | None = None
    allocated_bytes: int | None = None
    peak_bytes: int | None = None
    bound: Literal["compute", "memory"] | None = None
    share_of_limit: float | None = None
    # The part of the self time that the backward pass took.
    backward_self_ns: float | None = None
    backward_total_ns: float | None = None

    @property
    def label(self) -> str:
        return self.path or _ROOT

    @property
    def depth(self) -> int:
        return self.path.count(".") + bool(self.path)

    def time(self, part: Literal["self", "total"]) -> tuple[float | None, Quartiles | None]:
        """Returns a time and its quartiles. Device time is preferred, as the host only launches."""
        side = "" if self.device_total_ns is None else "device_"
        return getattr(self, f"{side}{part}_ns"), getattr(self, f"{side}{part}_quartiles_ns")


def self_time(row: Layer) -> float:
    return row.time("self")[0] or 0


def total_time(row: Layer) -> float:
    return row.time("total")[0] or 0


class LayerChange(Struct, omit_defaults=True):
    """A layer's self time in two profiles. It is None for a profile that lacks the layer."""

    path: str
    type: str
    baseline_ns: float | None
    candidate_ns: float | None
    difference_ns: float
    # Whether the change stands out from the noise; None with too few calls.
    clear: bool | None
    baseline_type: str | None = None  # the old type, if the layer was replaced by another type
    note: str = ""  # between traces: new, gone, slower, faster, or the change in its calls

    @property
    def types(self) -> str:
        return f"{self.baseline_type} -> {self.type}" if self.baseline_type else self.type

    @property
    def label(self) -> str:
        return self.path or _ROOT

    @property
    def doubt(self) -> str:
        if self.path == UNEXPLAINED:
            return "the rest of the difference"
        if self.note:
            return self.note if self.clear else "like the rest"
        return {True: "", False: "within the noise", None: "too few calls"}[self.clear]
