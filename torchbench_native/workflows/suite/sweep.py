"""One model at several sizes and settings, and which of them is best."""

import dataclasses
import math
import socket
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from torchbench_native.errors import BenchmarkError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.details.cases import Case, Standing
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.intervals import tied
from torchbench_native.stats.summary import WANDER, Summary
from torchbench_native.syntax.sweeps import UNSET, Label, storable_labels
from torchbench_native.workflows.compare import contention
from torchbench_native.workflows.run import run
from torchbench_native.workflows.suite import measuring, merging
from torchbench_native.workflows.suite.progress import ProgressLines, Tell
from torchbench_native.workflows.suite.tasks import Task, case_name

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


def _task(labels: Mapping[str, Label], spec: ModelSpec, options: StoppingOptions) -> Task:
    values: dict[str, Any] = storable_labels(labels)
    own = {name: values.pop(name) for name in values.keys() & Case.__struct_fields__}
    own = {name: value for name, value in own.items() if value != UNSET}
    case = Case(spec.name, spec.workload.kind, **own, others=values)
    spec = spec.changed(name=case_name(case))
    return Task(spec.name, case, spec, dataclasses.replace(options, progress=None))


def _contention_in(
    benchmark: Benchmark, specs: Sequence[ModelSpec], options: StoppingOptions
) -> contention.Contention | None:
    """The thread count to start again with, if stalled threads would distort the sweep."""
    metrics = benchmark.metrics
    if metrics.get("threads_starved") and contention.may_use_fewer_threads(specs, options):
        return contention.Contention.of(benchmark.settings["threads"], metrics["other_cores_busy"])
    return None


def run_sweep(
    points: Sequence[tuple[Mapping[str, Label], ModelSpec]],
    options: StoppingOptions,
    pool: WorkerPool | None,
    budget_ns: float | None,
    tell: Tell,
    notices: Sequence[Notice] = (),
) -> Result:
    specs = [spec for _, spec in points]
    specs[0].require_runnable()
    tasks, count = [_task(*point, options) for point in points], len(points)
    lines, finished = ProgressLines(count, count, tell), list[Result]()
    busy = None

    def merged() -> Result:
        result = merging.merge(tasks, finished)
        result.notices[:0] = notices
        return result

    try:
        for task in tasks:
            finished.append(measuring.measure_group([task], pool, host=socket.gethostname()))
            lines.add(latest := finished[-1].benchmarks[0], len(finished))
            if count > 1 and (busy := _contention_in(latest, specs, options)):
                break
        if not any(each.benchmarks[0].series for each in finished):
            finished.clear()  # every setting failed, so report the error as `run` would
            assert not isinstance(tasks[0].spec, str)
            return run(tasks[0].spec, options, pool)
    except (BenchmarkError, KeyboardInterrupt) as error:
        error.result = merged() if finished else None  # type: ignore[union-attr]
        raise
    if busy:
        fewer = [(labels, spec.changed(threads=busy.threads)) for labels, spec in points]
        tell(f"Other work stalls the threads. Starting again with --threads {busy.threads}.")
        return run_sweep(fewer, options, pool, budget_ns, tell, [busy.notice])
    result, groups = merged(), defaultdict(list)
    for each in result.benchmarks:
        assert each.case is not None
        groups[each.case.work].append(each)
    if count > len(groups) or budget_ns is not None:
        for alike in groups.values():
            rank_settings(alike, budget_ns)
    return result
