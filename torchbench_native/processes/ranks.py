"""Who measures a suite. This is a process on its own; torchrun.py has the other kind."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from torchbench_native.errors import BenchmarkError
from torchbench_native.results.workloads import Workload

Value = TypeVar("Value")


class Ranks:
    """The processes that share a suite's cases out."""

    rank, size = 0, 1

    def __init__(self) -> None:
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def gather(self, value: Value, meanwhile: Callable[[], None] = lambda: None) -> list[Value]:
        """Every rank's value, once all have come here."""
        return [value]

    def draw(self, counter: str) -> int:
        """0, 1, 2 and so on; no two ranks get the same."""
        return next(self._counters[counter])

    def send(self, message: bytes) -> None:
        """To rank 0, from another."""

    def received(self) -> Iterator[bytes]:
        return iter(())

    def accelerators(self) -> list[tuple[str, str | None]]:
        """Each one's identity, and the CUDA_VISIBLE_DEVICES that selects it, if any does."""
        return []

    def together(self, action: Callable[[], Value]) -> Value:
        """If it fails on one rank it fails on all, so that none is left waiting."""
        try:
            value = action()
        except BenchmarkError as error:
            self.gather(error)
            raise
        for rank, failure in enumerate(self.gather(None)):
            if isinstance(failure, BenchmarkError):
                cause = f"Rank {rank} stopped: {failure.cause}"
                raise type(failure)(cause, failure.advice, failure.details)
        return value


def under_torchrun() -> bool:
    launched = {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return launched and os.environ.get("WORLD_SIZE", "1") != "1"


def take_samples_together(workload: Workload) -> bool:
    """Whether all of torchrun's ranks run this workload as one data-parallel job."""
    return workload.trains and under_torchrun()


def leads() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"
