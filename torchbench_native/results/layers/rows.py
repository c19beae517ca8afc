"""The rows of a count or a profile."""

from typing import Literal

from msgspec import Struct

_ROOT = "(root)"
UNEXPLAINED = "(unexplained)"  # the path of the change that makes the rest add up to the verdict
Quartiles = tuple[float, float]


class Counts(Struct):
    """For one call. The weights are None where a file does not show them."""

    parameters: int | None
    trainable_parameters: int | None
    parameter_bytes: int | None
    buffers: int | None
    buffer_bytes: int | None
    macs: int
    flops: int
    activations: int
    uncounted: list[str]
    data_dependent: list[str]

    def __str__(self) -> str:
        weights = "" if self.parameters is None else f"{self.parameters:,} parameters, "
        if self.uncounted and not self.macs:
            return f"{weights}unknown MACs"
        return f"{weights}{'at least ' if self.uncounted else ''}{self.macs:,} MACs"


class Layer(Struct, omit_defaults=True):
    """A module with all below it, an operator, or a type. None means not measured or not known."""

    path: str
    type: str
    calls: int | float | None
    self_ns: float | None = None  # unlike most figures, without the rows below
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
    # The part of its time that its backward pass took.
    backward_self_ns: float | None = None
    backward_total_ns: float | None = None

    @property
    def label(self) -> str:
        return self.path or _ROOT

    @property
    def depth(self) -> int:
        return self.path.count(".") + bool(self.path)

    def time(self, part: Literal["self", "total"]) -> tuple[float | None, Quartiles | None]:
        """The device's time where there is one, since the host's is then only that of launching."""
        side = "" if self.device_total_ns is None else "device_"
        return getattr(self, f"{side}{part}_ns"), getattr(self, f"{side}{part}_quartiles_ns")


def self_time(row: Layer) -> float:
    return row.time("self")[0] or 0


def total_time(row: Layer) -> float:
    return row.time("total")[0] or 0


class LayerChange(Struct, omit_defaults=True):
    """A row's self time in two profiles: None in one that lacks the row."""

    path: str
    type: str
    baseline_ns: float | None
    candidate_ns: float | None
    difference_ns: float
    # Whether the middle halves of the two sides' calls lie apart; None with too few calls.
    clear: bool | None
    baseline_type: str | None = None  # if the layer was replaced by one of another type

    @property
    def types(self) -> str:
        return f"{self.baseline_type} -> {self.type}" if self.baseline_type else self.type

    @property
    def label(self) -> str:
        return self.path or _ROOT

    @property
    def doubt(self) -> str:
        if self.path == UNEXPLAINED:
            return "not seen by the profiles"
        return {True: "", False: "within the noise", None: "too few calls"}[self.clear]
