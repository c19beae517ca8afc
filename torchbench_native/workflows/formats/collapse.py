"""Detects an original whose threads wait for each other, which would flatter every other form.

On busy cores, each of torch's operators waits for its slowest thread, and other runtimes suffer far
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

_COLLAPSED = 1.25  # times the time that it takes with fewer threads
_SECONDS = 1


@dataclass(frozen=True)
class Collapse:
    """The thread count to measure with instead, and why."""

    threads: int
    notice: Notice


def _typical_ns(benchmark: Benchmark) -> float:
    return median(benchmark.series[0].samples)


def _time_with(spec: ModelSpec, threads: int, timeout: float | None, pool: WorkerPool) -> float:
    with Forked([spec.changed(threads=threads)], timeout, pool) as executor:
        executor.new_processes = executor.new_instances = False
        result = run.measure(executor, StoppingOptions(max_time=_SECONDS, timeout=timeout))
    return _typical_ns(result.benchmarks[0])


def find(
    timed: Benchmark, spec: ModelSpec, timeout: float | None, pool: WorkerPool
) -> Collapse | None:
    """`timed` is the original, as it ran beside the other forms."""
    threads, took = timed.settings["threads"], _typical_ns(timed)
    if threads == 1 or timed.settings["device"] != "cpu":
        return None
    times = {fewer: _time_with(spec, fewer, timeout, pool) for fewer in {threads // 2, 1}}
    best = min(times, key=times.__getitem__)
    if took < _COLLAPSED * times[best]:
        return None
    message = f"{timed.name} took {duration(took)} with {threads} threads, and "
    message += f"{duration(times[best])} with {best}. So every form was timed with "
    message += f"{counted(best, 'thread')}."
    advice = f"That happens on busy cores. To time them with more, add --threads {threads}."
    return Collapse(best, Notice("fewer_threads", message, advice))
