"""Runs extra steps of any workload, to gather the evidence that findings are drawn from.

A script's steps cannot be called, only waited for, so everything here is a generator.
"""

import contextlib
import mmap
import statistics
import time
from collections.abc import Generator
from typing import Any, TypeVar

import torch

from torchbench_native import protocol, system
from torchbench_native.host.counting.outline import Outline
from torchbench_native.host.counting.recorders import make_recorder, one_call
from torchbench_native.host.observers.lines import rows
from torchbench_native.host.observers.lines.operators import OperatorLog
from torchbench_native.host.observers.lines.sampler import LineSampler, Tally
from torchbench_native.host.observers.lines.workers import LoaderWorkers
from torchbench_native.results.metrics import Metrics

Outcome = TypeVar("Outcome")
Task = Generator[None, Any, Outcome]
_MOST_LOGGED, _LOGGING_SECONDS = 3, 0.3
_PAGES_TOUCHED = 2000
_MANY_THREADS = 4  # with more than these, a small model may lose time even on free cores
_TRIALS_OF_THREADS = 3


class Workload:
    """The steps to be observed."""

    is_called_by_us = True
    workers: LoaderWorkers | None = None
    device: torch.device | None = None  # an accelerator
    ends_early: type[Exception] | tuple[()] = ()  # raised by `step` if there are no more

    @property
    def part(self) -> str | None:
        """The part of the step that is running, if any. Another thread reads it."""
        raise NotImplementedError

    def settle(self) -> Task[None]:
        """Runs steps until a data loader is in its steady state."""
        yield from ()

    def step(self) -> Task[bool]:
        """Runs one step, and returns whether it was an ordinary one."""
        raise NotImplementedError


def run_to_the_end(task: Task[Outcome]) -> Outcome:
    """Runs a task whose steps are plain calls, so that it never has to wait."""
    try:
        next(task)
    except StopIteration as stop:
        outcome: Outcome = stop.value
        return outcome
    raise AssertionError("The task waits for a step.")


def _logged_step(workload: Workload) -> Task[OperatorLog]:
    """Logs a few steps, and returns the one that the machine disturbed least."""
    logs, deadline = list[OperatorLog](), time.monotonic() + _LOGGING_SECONDS
    while not logs or (len(logs) < _MOST_LOGGED and time.monotonic() < deadline):
        log = OperatorLog(workload.is_called_by_us)
        recorder = make_recorder(Outline(None), False, torch.device("cpu"))
        recorder.listen_to_next_call(log)
        with one_call(recorder):
            is_ordinary = yield from workload.step()
        if is_ordinary:
            logs.append(log)
    return min(logs, key=lambda log: sum(each.nanoseconds for each in log.operators))


def _sampled(workload: Workload, request: protocol.ObserveLines) -> Task[tuple[Tally, int]]:
    sampler = LineSampler(lambda: workload.part, workload.is_called_by_us)
    tally, steps, deadline = Tally(), 0, time.monotonic() + request.seconds
    with sampler.running(), contextlib.suppress(workload.ends_early):  # type: ignore[arg-type]
        while not steps or (time.monotonic() < deadline and steps < request.most_steps):
            is_ordinary, taken = (yield from workload.step()), sampler.take()
            if is_ordinary:
                tally.add(taken)
                steps += 1
    return tally, steps


def _page_fault_ns() -> float:
    """The cost of one page fault here. It is several times higher in a virtual machine."""
    with mmap.mmap(-1, _PAGES_TOUCHED * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
        began = time.monotonic_ns()
        memory[:: mmap.PAGESIZE] = bytes(_PAGES_TOUCHED)
    return (time.monotonic_ns() - began) / _PAGES_TOUCHED


def _share_in_page_faults(before: Any, after: Any, wall_ns: float) -> float:
    """The kernel's share of the time, as far as the page faults can account for it."""
    kernel, user = (
        1e9 * (getattr(after, e) - getattr(before, e)) for e in ("ru_stime", "ru_utime")
    )
    faulting = min(kernel, (after.ru_minflt - before.ru_minflt) * _page_fault_ns())
    return float(faulting / max(kernel + user, wall_ns))


def _step_ns_with(workload: Workload, threads: int) -> Task[float]:
    torch.set_num_threads(threads)
    yield from workload.step()  # a new thread count drops oneDNN's caches
    began = time.monotonic_ns()
    yield from workload.step()
    return time.monotonic_ns() - began


def _with_fewer_threads(workload: Workload, is_starved: bool) -> Task[Metrics]:
    """Times steps with fewer threads, in turns, if there is a reason to think that may help."""
    threads, cores = torch.get_num_threads(), len(system.usable_cpus())
    cores = max(1, int(min(cores, system.cpu_quota() or cores)))
    is_suspect = threads > min(cores, _MANY_THREADS) or (is_starved and threads > 1)
    if workload.device is not None or not is_suspect:
        return {}
    fewer, ratios = min(cores, threads // 2), []
    try:
        with contextlib.suppress(workload.ends_early):  # type: ignore[arg-type]
            for _ in range(_TRIALS_OF_THREADS):
                usual = yield from _step_ns_with(workload, threads)
                ratios.append((yield from _step_ns_with(workload, fewer)) / usual)
    finally:
        torch.set_num_threads(threads)
    if len(ratios) < _TRIALS_OF_THREADS or max(ratios) >= 1:
        return {}
    return {"fewer_threads": fewer, "fewer_threads_saving": 1 - statistics.median(ratios)}


def observe(workload: Workload, request: protocol.ObserveLines) -> Task[Metrics]:
    log = (yield from _logged_step(workload)) if request.explains else None
    with (
        workload.workers.sampling()
        if workload.workers
        else contextlib.nullcontext(Tally()) as theirs
    ):
        yield from workload.settle()
        before, began = system.resource_usage(), time.monotonic_ns()
        tally, steps = yield from _sampled(workload, request)
        after, wall_ns = system.resource_usage(), time.monotonic_ns() - began
    metrics = rows.metrics(tally, theirs, log, steps)
    if theirs.nanoseconds and workload.is_called_by_us:
        # Its profiled calls were slow enough for the workers to hide the wait from the plain ones.
        metrics["data_share"] = rows.share_waiting(tally)
    if request.explains:
        metrics["page_fault_share"] = _share_in_page_faults(before, after, wall_ns)
        metrics |= yield from _with_fewer_threads(workload, request.is_starved)
    return metrics
