"""Asks one instance for samples, and keeps them."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchbench_native._native import sample_buffer
from torchbench_native._native.sample_buffer import BUFFER_SAMPLES, SampleBuffer, read_samples
from torchbench_native.protocol import Ask, Findings, Finish, Opened, Record, Reply, Request, Usage


@dataclass
class Block:
    """Consecutive samples, in nanoseconds per call."""

    columns: dict[str, list[float]]
    warmup: bool
    batch: int
    usage: Usage | None  # None if the block was cut short


@dataclass(eq=False)
class Samples:
    """The samples and findings of one instance."""

    opened: Opened
    blocks: list[Block] = field(default_factory=list)
    settled: bool = True  # whether its time became steady during warm-up
    findings: Findings | None = None

    @property
    def cycle(self) -> int:
        return len(self.opened.shapes) or 1

    def column(self, name: str = "elapsed", warmup: bool = False) -> list[float]:
        blocks = (each for each in self.blocks if each.warmup == warmup)
        return [ns for block in blocks for ns in block.columns.get(name, ())]

    @property
    def parts(self) -> list[str]:
        """The phases that its samples are made of."""
        return [*dict.fromkeys(name for b in self.blocks if b.usage for name in b.usage.parts)]


class Sampler(Samples):
    """Samples one model in one process, keeping even the samples of a request that failed."""

    def __init__(self, ask: Ask, buffer: SampleBuffer, opened: Opened) -> None:
        super().__init__(opened)
        self._ask, self._buffer = ask, buffer
        self.batch, self.batchable = 1, True
        self.needs_warm_up = True
        self.shortest_turn_ns = 0.0  # if each turn has a high cost of its own
        self.items = 1  # in a sample, if it is to be compared by item with one of another size

    def ask(self, request: Request[Reply]) -> Reply:
        return self._ask(request, self.opened.handle)

    def open_beside(self, request: Request[Opened]) -> Sampler:
        """Opens another instance in the same host."""
        return Sampler(self._ask, self._buffer, self.ask(request))

    @property
    def progress(self) -> int:
        """The count at the head of the buffer."""
        return sample_buffer.count(self._buffer)

    def take(self, count: int, warmup: bool = False, budget_ns: float | None = None) -> list[float]:
        """Takes exactly `count` samples, or as many as start within the budget."""
        taken: list[float] = []
        while len(taken) < count:
            # The first call is a block of its own, so that the host can see what it wrote to before
            # the second call runs.
            wanted = min(count - len(taken), BUFFER_SAMPLES if self.blocks else 1)
            block = self._record(wanted, warmup, None if budget_ns is None else int(budget_ns))
            taken += block.columns["elapsed"]
            if budget_ns is not None and (len(block.columns["elapsed"]) < wanted or wanted > 1):
                break
        return taken

    def _record(self, count: int, warmup: bool, budget_ns: int | None) -> Block:
        self._buffer[:8] = bytes(8)
        batch, usage = self.batch, None
        try:
            usage = self.ask(Record(count, batch, budget_ns, warmup))
            if usage.batch < batch:
                self.batch, self.batchable = 1, False
            batch = usage.batch
        finally:
            columns = read_samples(self._buffer, batch) | (usage.parts if usage else {})
            self.blocks.append(Block(columns, warmup, batch, usage))
        return self.blocks[-1]

    def finish(self, first: bool) -> None:
        self.findings = self.ask(Finish(first))
