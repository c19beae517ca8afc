"""What a worker, which lacks msgspec, hands over of a count, a profile or a trace."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from torchbench_native.results.notices import Notice


@dataclass
class Tables:
    fields: dict[str, Any]  # a Benchmark's counts, layers, operators and types, as plain data
    metrics: dict[str, Any]
    notices: list[Notice]
    samples: dict[str, list[float]] = field(default_factory=dict)  # nanoseconds, by phase
