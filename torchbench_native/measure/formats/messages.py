"""What a workshop tells the coordinator, which has no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    from torchbench_native.models.outputs import Portable


@dataclass
class Examined:
    fingerprint: str
    flat: bool
    has_executorch: bool
    notices: list[Notice]


@dataclass
class Answers:
    outputs: list[dict[str, Portable]]  # for each input
    first_call_ns: int
