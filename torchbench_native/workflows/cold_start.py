"""`load --cold`: each sample is a new interpreter, with the file out of the page cache."""

from collections.abc import Callable, Collection, Iterator

from torchbench_native import protocol, system
from torchbench_native.errors import UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.executors.choosing import refuse_live
from torchbench_native.processes.executors.cold import Cold, ColdSampler
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Samples
from torchbench_native.processes.server import LONGEST_EXIT_SECONDS
from torchbench_native.results.model import Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import COLD_PHASES, COLD_START
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.order import median
from torchbench_native.text import duration, listed, storable
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder, keeping_partial
from torchbench_native.workflows.common.notices import lazy_load


def series_of(sampler: ColdSampler, phase: str, name: str | None = None) -> Series:
    runs = [Run(i, samples=[each.cold.nanoseconds[phase]]) for i, each in enumerate(sampler.starts)]
    return Series(name or phase, "ns", runs)


def peak_bytes(sampler: ColdSampler) -> float | None:
    peaks = [peak for each in sampler.starts if (peak := each.cold.peak_bytes) is not None]
    return median(peaks) if peaks else None


def _worst(shares: Collection[float | None]) -> float | None:
    return None if not shares or None in shares else max(share or 0 for share in shares)


def eviction_notices(sampler: ColdSampler) -> list[Notice]:
    notices, named = [], sampler.spec.source.weights
    if not sampler.starts:
        return []
    for path in sampler.files:
        name = named.name if named and named.path == path else storable(path)
        worst = _worst([each.still_cached.get(path, 0) for each in sampler.starts])
        if worst is None:
            message = f"The kernel did not report whether {name} left the page cache."
            advice = "Use a copy of the file that you own."
            notices.append(Notice("eviction_unverified", message, advice))
        elif worst > 0.01:
            message = f"{worst:.0%} of {name} stayed in the page cache, so the load is not cold."
            advice = (
                "Put the file on a disk, not on tmpfs, and stop any process that has it mapped."
            )
            notices.append(Notice("not_evicted", message, advice))
    return notices


def _notices(sampler: ColdSampler) -> Iterator[Notice]:
    name, named = sampler.spec.name, sampler.spec.source.weights
    known = [each.path for each in named.parts] if named else []
    if found := [path for path in sampler.files if path not in known]:
        names = listed([*map(storable, found)])
        message = (
            f"{name} also reads {names}, which each cold start evicts from the page cache too."
        )
        yield Notice("own_files", message)
    elif not named and not sampler.spec.source.random_weights:
        message = (
            f"No weight file was detected for {name}, so nothing was evicted from the page cache."
        )
        advice = "If the model does read weights, they were cached. Name them with --checkpoint."
        yield Notice("nothing_evicted", message, advice)
    if not all(each.exited for each in sampler.starts):
        message = f"A process with {name} had not exited after {LONGEST_EXIT_SECONDS} s, so the "
        message += "`exit` time is just that limit."
        yield Notice("exit_hangs", message, "Look for a thread that the model leaves running.")


def _result(builder: BenchmarkBuilder, sampler: ColdSampler, read_limit_ns: int | None) -> Result:
    spec, starts = builder.spec, sampler.starts
    first = [Samples(each.opened, findings=each.cold.findings) for each in starts[:1]]
    benchmark = builder.without_samples(first)
    notices = builder.notices(first, benchmark) + eviction_notices(sampler)
    notices += _notices(sampler) if starts else ()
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
            notices.append(
                lazy_load(spec, "", "Add the load and the first forward pass to get the full cost.")
            )
        elif spec.mapped:
            detail = f"Reading them from disk takes {duration(read_limit_ns)}."
            notices.append(lazy_load(spec, detail, "Expect that on top of the load."))
    benchmark.metrics["still_cached"] = [_worst(each.still_cached.values()) for each in starts]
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
                for part in file.parts:
                    system.evict(part.path)
                read_limit_ns = file.time_reading()
    return _result(builder, sampler, read_limit_ns)
