"""The host's side of --replicas: rounds with all copies at work take turns with one copy alone."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from torchbench_native._native.tape import TAPE_BYTES, Tape
from torchbench_native.errors import ModelError
from torchbench_native.measure import failures
from torchbench_native.measure.launcher import Launch, launch
from torchbench_native.measure.plan import RUN_SECONDS, Plan, shares
from torchbench_native.measure.sampler import Block, ReplicaLog, Sampler
from torchbench_native.measure.warmup import count_for, warm_up, warm_up_exactly
from torchbench_native.models.spec import ModelSpec

if TYPE_CHECKING:
    from torchbench_native.measure.host import Host

_ROUNDS = 8
_WARMUP_SHARE = 0.4
_FILLER_NS = 1e6


class _OtherReplicaFailed(ModelError):
    pass


def _meet(meanwhile: Callable[[], object] | None = None) -> None:
    arrival = dist.barrier(async_op=True)
    while meanwhile and not arrival.is_completed():
        meanwhile()
    try:
        arrival.wait()
    except RuntimeError as error:
        raise _OtherReplicaFailed("A replica lost touch with the others.") from error


def _fill(sampler: Sampler) -> None:
    """Calls that keep the load on, and count for nothing."""
    sampler.take(count_for(sampler, _FILLER_NS) if sampler.blocks else sampler.cycle)


def _timed(sampler: Sampler, calls: int | None, seconds: float) -> list[Block]:
    _fill(sampler)  # the first call after a wait is slow
    start, deadline = len(sampler.blocks), time.monotonic() + seconds
    if calls is not None:
        sampler.take(calls)
    while calls is None and (len(sampler.blocks) == start or time.monotonic() < deadline):
        sampler.take(count_for(sampler, max(deadline - time.monotonic(), 0) * 1e9))
    return sampler.blocks[start:]


def _measure(new_host: Callable[[Tape], Host], spec: ModelSpec, plan: Plan) -> ReplicaLog:
    rank, count, cores = dist.get_rank(), dist.get_world_size(), os.sched_getaffinity(0)
    tape, budget = bytearray(TAPE_BYTES), plan.max_time or RUN_SECONDS
    host = new_host(tape)
    sampler = Sampler(host, tape, host.open_forward(spec))
    log, may_batch = ReplicaLog(sampler.opened), plan.iterations is None
    if plan.warmup is None:
        log.settled = warm_up(sampler, time.monotonic, _WARMUP_SHARE * budget, may_batch)
    else:
        warm_up_exactly(sampler, plan.warmup, may_batch)
    log.warmup = list(sampler.blocks)
    for thread in os.listdir("/proc/self/task"):  # OMP_PROC_BIND would have moved them
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
    counts: Sequence[int | None] = [None] * _ROUNDS
    if plan.iterations is not None:
        counts = shares(plan.iterations, _ROUNDS, sampler.cycle)
    timed = functools.partial(_timed, sampler, seconds=budget / _ROUNDS / 2)
    for index, calls in enumerate(counts):
        for together in (True, False) if index % 2 else (False, True):
            _meet()
            if together:
                log.together.append(timed(calls))
                _meet(lambda: _fill(sampler))  # or the slowest would end on an idle machine
            elif index % count == rank:
                log.alone[index] = timed(calls)
    _meet()
    log.findings = sampler.finish(thorough=rank == 0)
    return log


def _replica(new_host: Callable[[Tape], Host], spec: ModelSpec, plan: Plan, folder: str) -> None:
    reply = failures.attempt(_measure, new_host, spec, plan)
    Path(folder, str(dist.get_rank())).write_bytes(pickle.dumps(reply))


def run_replicas(
    new_host: Callable[[Tape], Host], spec: ModelSpec, plan: Plan, cores: list[list[int]]
) -> list[ReplicaLog]:
    """This process has no thread pool and no device yet, so the replicas can be forks of it."""
    with tempfile.TemporaryDirectory() as folder:
        how = Launch(len(cores), "gloo", f"file://{folder}/store", cores=cores, start_method="fork")
        try:
            launch(how, functools.partial(_replica, new_host, spec, plan, folder))
        except torch.multiprocessing.ProcessExitedException as end:  # type: ignore[attr-defined]
            name = f"Replica {end.error_index} of {spec.name}"
            raise failures.death(name, end.exit_code) from None
        replies = [pickle.loads(Path(folder, str(i)).read_bytes()) for i in range(len(cores))]
    errors = [(error, trace) for _, error, trace in replies if error]
    for error, trace in sorted(errors, key=lambda each: isinstance(each[0], _OtherReplicaFailed)):
        raise error from failures.WorkerTraceback(f"\n{trace}")
    return [log for log, _, _ in replies]
