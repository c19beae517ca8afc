"""A count, profile or trace as plain data, which a worker without msgspec can send."""

from dataclasses import dataclass, field
from typing import Any

from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice

Row = dict[str, Any]  # the fields of a Layer or of Counts, which Benchmark.with_tables checks
# Each row's median self time in consecutive stretches of the calls, by the row's path.
Stretches = dict[str, list[float]]


@dataclass
class Tables:
    """A Benchmark's fields of the same names, as plain data."""

    layers: list[Row] = field(default_factory=list)
    operators: list[Row] = field(default_factory=list)
    types: list[Row] = field(default_factory=list)
    counts: Row | None = None
    metrics: Metrics = field(default_factory=Metrics)
    notices: list[Notice] = field(default_factory=list)
    samples: dict[str, list[float]] = field(default_factory=dict)  # nanoseconds, by phase
    stretches: Stretches = field(default_factory=dict)  # for a comparison; they are not stored
