"""Starts processes on this machine as ranks of one torch.distributed group."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class Launch:
    count: int
    backend: str
    init_method: str
    machines: int = 1
    machine: int = 0
    cores: Sequence[Sequence[int]] | None = None  # for each process, if they are to be pinned
    start_method: Literal["spawn", "fork"] = "spawn"
    daemon: bool = False


def _join(index: int, how: Launch, job: Callable[[], object]) -> None:
    rank, world = how.machine * how.count + index, how.machines * how.count
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(index), WORLD_SIZE=str(world))  # as torchrun
    if how.cores is not None:
        os.sched_setaffinity(0, how.cores[index])
    if torch.accelerator.is_available():
        torch.accelerator.set_device_index(index % torch.accelerator.device_count())
    dist.init_process_group(how.backend, how.init_method, rank=rank, world_size=world)
    try:
        job()
    finally:
        dist.destroy_process_group()


def launch(how: Launch, job: Callable[[], object]) -> None:
    """Waits for all. If one fails the rest are ended, and a ProcessException says which."""
    torch.multiprocessing.start_processes(  # type: ignore[attr-defined,no-untyped-call]
        _join, (how, job), how.count, daemon=how.daemon, start_method=how.start_method
    )
