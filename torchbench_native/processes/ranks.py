"""The processes that measure a suite: here a single one. torchrun.py has the multi-rank kind."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from torchbench_native.errors import BenchmarkError
from torchbench_native.results.workloads import Workload

Value = TypeVar("Value")


class Ranks:
    """The processes that divide a suite's cases among themselves."""

    rank, size = 0, 1

    def __init__(self) -> None:
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def gather(self, value: Value, meanwhile: Callable[[], None] = lambda: None) -> list[Value]:
        """Returns every rank's value, once all ranks have called this."""
        return [value]

    def draw(self, counter: str) -> int:
        """Returns the next value of a shared counter, from 0. No two ranks get the same value."""
        return next(self._counters[counter])

    def send(self, message: bytes) -> None:
        """Sends a message from another rank to rank 0."""

    def received(self) -> Iterator[bytes]:
        return iter(())

    def accelerators(self) -> list[tuple[str, str | None]]:
        """Returns each device's id, and the CUDA_VISIBLE_DEVICES value that selects it, if any."""
        return []

    def together(self, action: Callable[[], Value]) -> Value:
        """Runs an action on every rank. If it fails on one it fails on all, so none hangs."""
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
