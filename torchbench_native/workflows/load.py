"""`load`: the same file, loaded again and again in one new process."""

import functools
from collections.abc import Callable, Iterator, Sequence

from torchbench_native import protocol, system
from torchbench_native.errors import UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.choosing import refuse_live
from torchbench_native.processes.executors.fresh import Fresh
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler, Samples
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.model import Benchmark, Result, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import LOAD
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.loop import Hooks, sample
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats import patterns
from torchbench_native.text import counted, duration, size
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder, keeping_partial
from torchbench_native.workflows.common.notices import lazy_load

_BLOCK_NS = 0.25e9
_MOST_GROWTH_BYTES = 1 << 30
_SMALLEST_LEAK_BYTES = 16_000
_SLOW_ENOUGH_TO_MATTER_NS = 10e6
_FAULT_SWING = 1000


def _has_grown_too_much(file_size: int, sampler: Sampler) -> bool:
    """Whether the worker's memory has grown by more than the allocator alone could retain."""
    first, last = sampler.blocks[0].usage, sampler.blocks[-1].usage
    assert first is not None and last is not None
    room = min(_MOST_GROWTH_BYTES + 2 * file_size, system.available_bytes() / 2)
    return last.resident_bytes - first.resident_bytes > room


def _metrics(instances: Sequence[Samples], loads: Series, explanation: Metrics) -> Metrics:
    found = [each.findings for each in instances if each.findings]
    metrics: Metrics = {"page_faults": [each.page_faults for each in found], **explanation}
    leak = max((patterns.steady_growth(each.held_bytes) or 0 for each in found), default=0)
    metrics["leak_bytes_per_load"] = leak if leak >= _SMALLEST_LEAK_BYTES else None
    if metrics.get("read_limit_ns") and (summary := loads.summary):
        metrics["ratio_to_limit"] = summary.p50 / metrics["read_limit_ns"]
    return metrics


def _notices(benchmark: Benchmark, spec: ModelSpec) -> Iterator[Notice]:
    metrics, loads = benchmark.metrics, benchmark.series[0]
    if (summary := loads.summary) is None:
        return
    leak, replaced = metrics["leak_bytes_per_load"], len(loads.runs) - 1
    if leak or replaced:
        message = f"Each load leaks about {size(leak)}." if leak else "Memory grew with the loads."
        if replaced:
            message += f" The worker was replaced {counted(replaced, 'time')} to free it."
        advice = "A service that reloads this model will grow in the same way."
        yield Notice("leak", message, advice)
    later = [count for process in metrics["page_faults"] for count in process[1:]]
    if spec.work.allocator == "default" and later and max(later) - 2 * min(later) >= _FAULT_SWING:
        message = f"Later loads took from {min(later):,} to {max(later):,} page faults, as malloc "
        message += "kept or released memory."
        advice = "For steady figures use --allocator trim (like a first load) "
        advice += "or keep (the best case)."
        yield Notice("allocator_state", message, advice)
    limit, read = metrics.get("read_limit_ns"), metrics.get("bytes_read") or 0
    if spec.mapped and limit and read < benchmark.model["size_bytes"] / 2:
        detail = f"Reading them takes {duration(limit)} or more."
        yield lazy_load(spec, detail, "Use --cold for the time to the first output.")
    share = metrics.get("reading_share")
    if share is not None and share < 0.5 and summary.p50 > _SLOW_ENOUGH_TO_MATTER_NS:
        kind = spec.source.format
        advice = kind.quicker if kind.weights_only else f"{kind.quicker} `formats` tries them all."
        yield Notice("not_io", f"{1 - share:.0%} of this load is not I/O.", advice)


def _result(builder: BenchmarkBuilder, history: History, explanation: Metrics) -> Result:
    instances = history.samplers_of(0)
    benchmark = builder.benchmark(instances)
    benchmark.metrics |= _metrics(instances, benchmark.series[0], explanation)
    notices = [*builder.notices(instances, benchmark), *_notices(benchmark, builder.spec)]
    return builder.result(instances, [benchmark], notices)


def load(
    spec: ModelSpec,
    options: StoppingOptions,
    pool: WorkerPool | None = None,
    on_start: Callable[[], None] = lambda: None,
) -> Result:
    """Times repeated loads of a model. `on_start` is called once the file has been accepted."""
    refuse_live([spec], "Timing a load")
    if flag := spec.flag_given_for("calls"):
        raise UsageError(f"{flag} is used only by a cold start.", "Add --cold, or leave it out.")
    assert options.iterations is not None
    spec, file = spec.changed(workload=LOAD), spec.source.weights
    is_spent = functools.partial(_has_grown_too_much, file.size if file else 0)
    rule = FixedCount([options.iterations], block_ns=_BLOCK_NS, is_spent=is_spent)
    with (pool or WorkerPool()).bare(spec, options.timeout) as worker:
        history, builder, explanation = (
            History(Fresh(spec, worker)),
            BenchmarkBuilder(spec),
            Metrics(),
        )

        def announce(replicate: Replicate) -> None:
            if replicate is history.replicates[0]:
                on_start()

        def explain(replicate: Replicate, last: bool) -> None:
            if last and history.samples:
                explanation.update(replicate.samplers[0].ask(protocol.ExplainLoad()))

        with keeping_partial(lambda: _result(builder, history, explanation)):
            sample(history, rule, WarmUp(0), options.progress, Hooks(announce, explain))
    return _result(builder, history, explanation)
