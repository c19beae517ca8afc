"""Detects models whose threads compete with other work for the cores.

Each operator waits for its slowest thread, so one descheduled thread stalls a whole call. ResNet-18
then took anything from 50 to 670 ms, which no number of rounds can turn into a verdict. With fewer
threads it was both faster and steady.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from torchbench_native import system
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.sampler import Sampler
from torchbench_native.protocol import Usage
from torchbench_native.results.notices import Notice
from torchbench_native.sampling.history import History
from torchbench_native.sampling.turns import by_cycle
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.order import ordered, percentile
from torchbench_native.text import counted

_SECONDS_BETWEEN_CHECKS, _FEWEST_SAMPLES = 1, 4
_MISSING_CORES = 0.3  # by how much the threads and the other work must exceed the cores
_HELPERS_SHARE = 0.25  # of the CPU time; with less, the model hardly uses its thread pool
_STALLING = 1.5  # the mean time of a call, over that of the fast calls


@dataclass
class Contention(Exception):
    """The thread count to compare with instead, and why."""

    threads: int
    notice: Notice


def may_use_fewer_threads(specs: Sequence[ModelSpec], options: StoppingOptions) -> bool:
    """Whether the user left the thread count and the number of calls to us."""
    is_fixed = options.iterations is not None or "OMP_NUM_THREADS" in os.environ
    # A loader's workers would be mistaken for other work.
    is_fixed |= any(each.process.threads or each.work.loader for each in specs)
    return not is_fixed and specs[0].workload.calls_model


def _usages(instances: Sequence[Sampler]) -> list[Usage]:
    return [b.usage for each in instances for b in each.blocks if b.usage and not b.warmup]


def _stalls(instances: Sequence[Sampler]) -> bool:
    times = ordered([ns for each in instances for ns in by_cycle(each.column(), each.cycle)])
    if len(times) < _FEWEST_SAMPLES:
        return False
    usages = _usages(instances)
    helpers, every = sum(e.helpers_cpu_ns for e in usages), sum(e.cpu_ns for e in usages)
    return helpers > _HELPERS_SHARE * every and fmean(times) > _STALLING * percentile(times, 10)


class ContentionWatch:
    """An `after_round` hook that raises Contention, early enough for starting again to pay."""

    def __init__(self, within_seconds: float) -> None:
        self._within, self._due = within_seconds, float(_SECONDS_BETWEEN_CHECKS)

    def __call__(self, history: History, _is_last: bool) -> None:
        elapsed, samplers = history.elapsed(), history.current.samplers
        if elapsed < self._due or (elapsed > self._within and history.replicates[1:]):
            return
        self._due = elapsed + _SECONDS_BETWEEN_CHECKS
        conditions = {
            (each.opened.settings.get("threads", 1), each.opened.settings.get("device", "cpu"))
            for each in samplers
        }
        (threads, device), *different = conditions
        models = [*map(history.samplers_of, range(len(samplers)))]
        if different or threads == 1 or device != "cpu" or not all(map(_stalls, models)):
            return
        usages = [usage for each in models for usage in _usages(each)]
        taken = sum(e.others_cpu_ns for e in usages) / sum(e.wall_ns for e in usages)
        cores = len(system.usable_cpus())
        if threads + taken > cores + _MISSING_CORES:
            fewer = max(1, min(threads // 2, cores - math.ceil(taken)))
            raise Contention(fewer, _notice(threads, fewer, taken))


def _notice(threads: int, fewer: int, taken: float) -> Notice:
    message = f"Other work used {taken:.1f} cores, so the models' {threads} threads stalled each "
    message += f"other. They were compared with {counted(fewer, 'thread')} instead."
    advice = "A change in how well a model uses several threads may not show. To keep them all, "
    return Notice("fewer_threads", message, advice + f"add --threads {threads}.")
