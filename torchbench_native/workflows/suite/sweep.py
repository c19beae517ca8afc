"""One model at several batch sizes, lengths and thread counts, and which of them is best."""

import dataclasses
import itertools
import math
import socket
from collections.abc import Sequence

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.details.cases import Case, Standing
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.intervals import tied
from torchbench_native.stats.summary import WANDER, Summary
from torchbench_native.workflows.run import run
from torchbench_native.workflows.suite import measuring, merging
from torchbench_native.workflows.suite.progress import ProgressLines, Tell
from torchbench_native.workflows.suite.tasks import MOST_CASES, Task, case_name

_FEWEST_SAMPLES = 3


def _bounds(summary: Summary) -> tuple[float, float]:
    """Returns bounds on a median, widened for drift because settings are measured in sequence."""
    if summary.n < _FEWEST_SAMPLES:
        return summary.p0 / 2, math.inf  # a noisy machine can double a time
    low, high = summary.interval or (summary.p0, summary.p100)
    return min(low, summary.p50 / (1 + WANDER)), max(high, summary.p50 * (1 + WANDER))


def rank_settings(benchmarks: Sequence[Benchmark], budget_ns: float | None) -> None:
    """Ranks settings by throughput. One meets the budget only if its whole interval does."""
    rates = []
    for each in benchmarks:
        if each.error or not each.case or not (summary := each.series[0].summary):
            continue
        low, high = _bounds(summary)
        each.case.sweep = standing = Standing("behind", budget_ns)
        if budget_ns is not None and high > budget_ns:
            standing.place = "over budget" if low > budget_ns else "near budget"
        elif rate := each.items_per_second:
            rates.append((rate, (rate * summary.p50 / high, rate * summary.p50 / low), standing))
    rates.sort(key=lambda each: -each[0])
    for index, (_, interval, standing) in enumerate(rates):
        if tied(interval, rates[0][1]):
            standing.place = "tied" if index else "best"


def run_sweep(
    spec: ModelSpec,
    options: StoppingOptions,
    batch_sizes: Sequence[int | None],
    lengths: Sequence[int | None],
    thread_counts: Sequence[int | None],
    budget_ns: float | None,
    tell: Tell,
) -> Result:
    if (count := len(batch_sizes) * len(lengths) * len(thread_counts)) > MOST_CASES:
        raise UsageError(f"The sweep has {count:,} cases.", f"Use at most {MOST_CASES:,}.")
    spec.require_runnable()
    tasks = []
    for length, threads, size in itertools.product(lengths, thread_counts, batch_sizes):
        case = Case(spec.name, spec.workload.kind, batch_size=size, threads=threads, seq_len=length)
        own = spec.changed(name=case_name(case), batch_size=size, threads=threads, seq_len=length)
        tasks.append(Task(own.name, case, own, dataclasses.replace(options, progress=None)))
    lines, finished = ProgressLines(count, count, tell), list[Result]()
    try:
        with WorkerPool() as pool:
            for task in tasks:
                finished.append(measuring.measure_group([task], pool, host=socket.gethostname()))
                lines.add(finished[-1].benchmarks[0], len(finished))
            if not any(each.benchmarks[0].series for each in finished):
                finished.clear()  # every setting failed, so report the error as `run` would
                assert not isinstance(tasks[0].spec, str)
                return run(tasks[0].spec, options, pool)
    except (BenchmarkError, KeyboardInterrupt) as error:
        error.result = merging.merge(tasks, finished) if finished else None  # type: ignore[union-attr]
        raise
    result = merging.merge(tasks, finished)
    if count > len(lengths) or budget_ns is not None:
        for length in lengths:  # different lengths are different work, so rank each separately
            alike = [e for e in result.benchmarks if e.case and e.case.seq_len == length]
            rank_settings(alike, budget_ns)
    return result
