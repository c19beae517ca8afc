"""Detects an original that is slowed by too many threads, which would inflate every speed-up.

On busy cores, each torch operator waits for its slowest thread, while other runtimes suffer far
less. One encoder took 277 ms with two threads, and 60 ms with one.
"""

from dataclasses import dataclass

from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.forked import Forked
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.model import Benchmark
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.order import median
from torchbench_native.text import counted, duration
from torchbench_native.workflows import run

_COLLAPSED = 1.25  # the slowdown, relative to fewer threads, that counts as a collapse
_SECONDS = 1


@dataclass
class Collapse(Exception):
    """The thread count to measure with instead, and why."""

    threads: int
    notice: Notice


def _typical_ns(benchmark: Benchmark) -> float:
    return median(benchmark.series[0].samples)


def _timed(spec: ModelSpec, timeout: float | None, pool: WorkerPool) -> Benchmark:
    with Forked([spec], timeout, pool) as executor:
        executor.new_processes = executor.new_instances = False
        result = run.measure(executor, StoppingOptions(max_time=_SECONDS, timeout=timeout))
    return result.benchmarks[0]


def check(
    spec: ModelSpec, timeout: float | None, pool: WorkerPool, timed: Benchmark | None = None
) -> None:
    """Raises Collapse if fewer threads are clearly faster.

    `timed` is the original's benchmark at its default thread count, if there is one already.
    """
    timed = timed or _timed(spec, timeout, pool)
    threads, took = timed.settings["threads"], _typical_ns(timed)
    if threads == 1 or timed.settings["device"] != "cpu":
        return
    counts = {threads // 2, 1}
    times = {n: _typical_ns(_timed(spec.changed(threads=n), timeout, pool)) for n in counts}
    best = min(times, key=times.__getitem__)
    if took < _COLLAPSED * times[best]:
        return
    message = f"{spec.name} took {duration(took)} with {threads} threads, and "
    message += f"{duration(times[best])} with {best}. So every form was timed with "
    message += f"{counted(best, 'thread')}."
    advice = (
        "This happens when the cores are busy. To use more threads anyway, add --threads "
        f"{threads}."
    )
    raise Collapse(best, Notice("fewer_threads", message, advice))
