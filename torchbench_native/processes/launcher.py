"""Starts processes on this machine as ranks of one torch.distributed group."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.distributed as dist

from torchbench_native import system
from torchbench_native.errors import ModelError
from torchbench_native.processes.failures import death


@dataclass(frozen=True)
class Launch:
    """How many processes to start, and how they find each other."""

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
    # As torchrun does.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(index), WORLD_SIZE=str(world))
    if how.cores is not None:
        system.pin(how.cores[index])
    if torch.accelerator.is_available():
        torch.accelerator.set_device_index(index % torch.accelerator.device_count())
    dist.init_process_group(how.backend, how.init_method, rank=rank, world_size=world)
    try:
        job()
    finally:
        dist.destroy_process_group()


def launch(how: Launch, job: Callable[[], object]) -> None:
    """Runs `job` on every rank, and waits for them all.

    If one fails, the rest are ended, and a ProcessException says which one failed.
    """
    torch.multiprocessing.start_processes(  # type: ignore[attr-defined,no-untyped-call]
        _join, (how, job), how.count, daemon=how.daemon, start_method=how.start_method
    )


def launch_replicas(how: Launch, job: Callable[[], object], name: str) -> None:
    try:
        launch(how, job)
    except torch.multiprocessing.ProcessExitedException as end:  # type: ignore[attr-defined]
        raise death(f"Replica {end.error_index} of {name}", end.exit_code) from None


class LostTouchError(ModelError):
    """Raised when another rank has failed. That rank's own error gives the cause."""


def meet(meanwhile: Callable[[], object] | None = None) -> None:
    arrival = dist.barrier(async_op=True)
    while meanwhile and not arrival.is_completed():
        meanwhile()
    try:
        arrival.wait()
    except RuntimeError as error:
        raise LostTouchError("A replica lost its connection to the others.") from error
