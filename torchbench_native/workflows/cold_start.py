"""`load --cold`: each sample is a new interpreter, with the file out of the page cache."""

from collections.abc import Callable

from torchbench_native import protocol, system
from torchbench_native.errors import UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.choosing import refuse_live
from torchbench_native.processes.executors.cold import Cold, ColdSampler
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Samples
from torchbench_native.results.model import COLD_PHASES, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import COLD_START, ModelSpec
from torchbench_native.stats.order import median
from torchbench_native.text import duration
from torchbench_native.workflows.benchmarks import BenchmarkBuilder, keeping_partial
from torchbench_native.workflows.notices import lazy_load


def series_of(sampler: ColdSampler, phase: str, name: str | None = None) -> Series:
    runs = [Run(i, samples=[each.cold.nanoseconds[phase]]) for i, each in enumerate(sampler.starts)]
    return Series(name or phase, "ns", runs)


def peak_bytes(sampler: ColdSampler) -> float | None:
    peaks = [peak for each in sampler.starts if (peak := each.cold.peak_bytes) is not None]
    return median(peaks) if peaks else None


def eviction_notices(sampler: ColdSampler) -> list[Notice]:
    shares, file = [each.still_cached for each in sampler.starts], sampler.spec.source.weights
    if file is None or not shares:
        return []
    if None in shares:
        message = f"The kernel would not say whether {file.name} left the page cache."
        return [Notice("eviction_unverified", message, "Use a copy of the file that you own.")]
    if (worst := max(share or 0 for share in shares)) <= 0.01:
        return []
    message = f"{worst:.0%} of {file.name} stayed in the page cache, so the load is not cold."
    advice = "Put it on a disk, not on tmpfs, and stop any process that has it mapped."
    return [Notice("not_evicted", message, advice)]


def _result(builder: BenchmarkBuilder, sampler: ColdSampler, read_limit_ns: int | None) -> Result:
    spec, starts = builder.spec, sampler.starts
    first = [Samples(each.opened, findings=each.cold.findings) for each in starts[:1]]
    benchmark = builder.without_samples(first, COLD_START.kind)
    notices = builder.notices(first, benchmark) + eviction_notices(sampler)
    present = [p for p in (*COLD_PHASES, "wall") if starts and p in starts[0].cold.nanoseconds]
    benchmark.series = [series_of(sampler, phase) for phase in ("cold_start", *present)]
    if any(each.steady for each in starts):
        runs = [Run(index, samples=each.steady) for index, each in enumerate(starts)]
        benchmark.series.append(Series("forward", "ns", runs))
    benchmark.settings = {"cold": True, **benchmark.settings}
    if read_limit_ns is not None:
        ratio = median(series_of(sampler, "load").samples) / read_limit_ns
        benchmark.metrics |= {"read_limit_ns": read_limit_ns, "ratio_to_limit": ratio}
        if spec.mapped and "first_forward" in present:
            notices.append(lazy_load(spec, "", "Read the load and the first forward together."))
        elif spec.mapped:
            detail = f"Reading them from disk takes {duration(read_limit_ns)}."
            notices.append(lazy_load(spec, detail, "Expect that on top of the load."))
    benchmark.metrics["still_cached"] = [each.still_cached for each in starts]
    if (peak := peak_bytes(sampler)) is not None:
        benchmark.metrics["peak_bytes"] = peak
    return builder.result(first, [benchmark], notices)


def cold_start(
    spec: ModelSpec,
    options: StoppingOptions,
    pool: WorkerPool | None = None,
    on_start: Callable[[], None] = lambda: None,
) -> Result:
    refuse_live([spec], "Timing a load")
    if flag := spec.flag_given_for("loads"):
        raise UsageError(f"{flag} has no effect on a cold start.", "Leave one of them out.")
    assert options.iterations is not None
    spec, read_limit_ns = spec.changed(workload=COLD_START), None
    with (pool or WorkerPool()).bare(spec, options.timeout) as worker:
        builder, executor = BenchmarkBuilder(spec), Cold([spec], worker, after_import=False)
        sampler, rule = executor.samplers[0], FixedCount([options.iterations], longest_turn=1)
        worker.ask(protocol.Ready())
        on_start()
        with keeping_partial(lambda: _result(builder, sampler, None)):
            sample(History(executor), rule, WarmUp(0), options.progress)
            if (file := spec.source.weights) and sampler.starts:
                system.evict(file.path)
                read_limit_ns = file.time_reading()
    return _result(builder, sampler, read_limit_ns)
