"""What a coordinator and a host say to each other, and the samples that come of it."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from torchbench_native._native.tape import TAPE_SAMPLES, Tape, read_tape
from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    from torchbench_native.measure.host import Host


@dataclass
class Usage:
    """What the whole process used while it recorded one block."""

    wall_ns: int = 0
    cpu_ns: int = 0
    others_cpu_ns: float = 0
    voluntary_switches: int = 0
    involuntary_switches: int = 0
    instructions: int | None = None
    cycles: int | None = None
    resident_bytes: int = 0


@dataclass
class Opened:
    handle: int
    environment: dict[str, Any]
    settings: dict[str, Any]
    clock_ns: int
    notices: list[Notice] = field(default_factory=list)
    shapes: list[str] = field(default_factory=list)  # the inputs that take turns, if any do
    fingerprint: str = ""
    imported: list[str] = field(default_factory=list)  # the modules that building it imported
    converting_ns: int = 0  # casting or compiling, where that was asked for


@dataclass
class Recorded:
    usage: Usage
    batch: int = 1  # 1 where something must be done between calls, whatever was asked


@dataclass
class Findings:
    metrics: dict[str, Any] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # as they were at the end


@dataclass
class Block:
    """Consecutive samples, in nanoseconds per call."""

    columns: dict[str, list[float]]
    warmup: bool
    batch: int
    usage: Usage | None  # None if the block was cut short


@dataclass
class ReplicaLog:
    opened: Opened
    settled: bool = True
    warmup: list[Block] = field(default_factory=list)
    together: list[list[Block]] = field(default_factory=list)  # for each round
    alone: dict[int, list[Block]] = field(default_factory=dict)  # for the rounds that were its own
    findings: Findings = field(default_factory=Findings)


class Sampler:
    """One model in one process. It keeps every sample, even those of a request that failed."""

    def __init__(self, host: Host, tape: Tape, opened: Opened) -> None:
        self.host, self.opened, self._tape = host, opened, tape
        self.blocks: list[Block] = []
        self.batch = 1
        self.batchable = True

    @classmethod
    def finished(cls, opened: Opened, blocks: list[Block]) -> Sampler:
        """Holds what another process has sampled, and takes no more."""
        sampler = cls(cast("Host", None), bytearray(), opened)
        sampler.blocks = blocks
        return sampler

    def sibling(self, opened: Opened) -> Sampler:
        """For another subject of the same host."""
        return Sampler(self.host, self._tape, opened)

    @property
    def progress(self) -> int:
        """The count at the head of the tape."""
        return int.from_bytes(self._tape[:8], sys.byteorder)

    @property
    def cycle(self) -> int:
        return len(self.opened.shapes) or 1

    def take(self, count: int, warmup: bool = False, budget_ns: float | None = None) -> list[float]:
        """Exactly `count` samples, or as many as start within the budget."""
        taken: list[float] = []
        while len(taken) < count:
            # The first call goes alone, so the host sees what it wrote to before a second runs.
            ask = min(count - len(taken), TAPE_SAMPLES if self.blocks else 1)
            block = self._record(ask, warmup, None if budget_ns is None else int(budget_ns))
            taken += block.columns["elapsed"]
            if budget_ns is not None and (len(block.columns["elapsed"]) < ask or ask > 1):
                break
        return taken

    def _record(self, count: int, warmup: bool, budget_ns: int | None) -> Block:
        self._tape[:8] = bytes(8)
        batch, usage = self.batch, None
        try:
            recorded = self.host.record(self.opened.handle, count, batch, budget_ns)
            if recorded.batch < batch:
                self.batch, self.batchable = 1, False
            batch, usage = recorded.batch, recorded.usage
        finally:
            self.blocks.append(Block(read_tape(self._tape, batch), warmup, batch, usage))
        return self.blocks[-1]

    def column(self, name: str = "elapsed", warmup: bool = False) -> list[float]:
        return [ns for block in self.blocks if block.warmup == warmup for ns in block.columns[name]]

    def finish(self, thorough: bool) -> Findings:
        return self.host.finish(self.opened.handle, thorough)
