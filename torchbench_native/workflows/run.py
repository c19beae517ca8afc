"""`run`: warm a model up, then sample until its median is precise or the time is up."""

from dataclasses import replace

from torchbench_native.options import RUN_SECONDS, StoppingOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.protocol import Recheck, Rechecked
from torchbench_native.results import reference
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.sampling import loop, turns
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.reference import ReferenceTimer
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.rules.precision import BLOCK_NS, Precision
from torchbench_native.sampling.warmup import CALLS_EXAMINED, WarmUp, Watch
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.ratios import Ratio
from torchbench_native.text import counted
from torchbench_native.workflows.common import compile_payoff, output_faults
from torchbench_native.workflows.common.benchmarks import (
    BenchmarkBuilder,
    keeping_partial,
    reference_of,
)

_WARMUP_SHARE, _WATCH_SHARE = 0.4, 0.25
_LONGEST_WATCH_SECONDS = 2.5
_PROCESSES_FOR_A_COUNT = 5


def _watch(options: StoppingOptions) -> Watch:
    if options.max_time:
        return Watch(_WATCH_SHARE * options.max_time)
    return Watch(_WATCH_SHARE * RUN_SECONDS, _LONGEST_WATCH_SECONDS)


def _rule(spec: ModelSpec, options: StoppingOptions, new_processes: bool) -> StoppingRule:
    if (count := options.iterations) is None:
        # This watch has no separate samples after it, so it is longer.
        usual = _watch(options)
        watch = replace(usual, seconds=1.5 * usual.seconds, calls=CALLS_EXAMINED)
        return Precision(options, options.max_time or RUN_SECONDS, watch)
    cycle = spec.turns
    # Too few processes give no confidence interval, so use one unless there are calls for enough.
    worthwhile = new_processes and count >= _PROCESSES_FOR_A_COUNT * max(2, cycle)
    processes = options.processes or (_PROCESSES_FOR_A_COUNT if worthwhile else 1)
    return FixedCount(turns.shares(count, processes, cycle), block_ns=BLOCK_NS)


def warm_up_for(options: StoppingOptions) -> WarmUp:
    budget, batches = options.max_time or RUN_SECONDS, options.iterations is None
    return WarmUp(options.warmup, _WARMUP_SHARE * budget, batches, _watch(options))


def _warm_up(options: StoppingOptions) -> WarmUp:
    """The warm-up. Unless the number of samples is fixed, the watched calls are samples too."""
    usual = warm_up_for(options)
    if options.iterations is not None:
        return usual
    return replace(usual, watch=None, keeps_steady_calls=True)


def measure(executor: Executor, options: StoppingOptions) -> Result:
    (spec,), history = executor.specs, History(executor)
    builder, over_eager = BenchmarkBuilder(spec), list[Ratio]()
    rechecked: list[Rechecked] = []

    def look_closer(replicate: Replicate, last: bool) -> None:
        sampler = replicate.samplers[0]
        has_compiled = sampler.findings and "compile_ns" in sampler.findings.metrics
        if last and has_compiled and history.samples:
            over_eager.append(compile_payoff.over_eager(spec, sampler))
        if last:  # after all timing, because it can slow later GPU launches
            builder.explain(sampler, limits=True)
        # A caller who fixes both counts may have inputs for only that many calls.
        is_exact = options.iterations is not None and options.warmup is not None
        if last and history.samples and spec.workload.calls_model and not is_exact:
            rechecked.extend(filter(None, [sampler.ask(Recheck())]))

    def result() -> Result:
        instances = history.samplers_of(0)
        benchmark = builder.benchmark(instances)
        benchmark.reference = reference_of(history, 0)
        reference.add_relative_cost(benchmark)
        for ratio in over_eager:
            compile_payoff.note(benchmark, ratio.value, ratio.interval)
        notices, summary = builder.notices(instances, benchmark), benchmark.series[0].summary
        for found in rechecked:
            notices += output_faults.note_recheck(benchmark, found)
        is_our_choice = options.processes is None and options.iterations is None
        is_narrow = summary and summary.interval_scope != "processes"
        if executor.new_processes and is_our_choice and is_narrow:
            message = (
                f"With only {counted(len(instances), 'process')}, the variation between processes "
            )
            message += "is unknown. It is often 10% or more."
            advice = "Raise --max-time or --processes."
            notices.append(Notice("few_processes", message, advice))
        return builder.result(instances, [benchmark], notices)

    with keeping_partial(result):
        rule, timer = _rule(spec, options, executor.new_processes), ReferenceTimer(history)
        hooks = loop.Hooks(timer.before_rounds, look_closer, timer.after_round)
        loop.sample(history, rule, _warm_up(options), options.progress, hooks)
    return result()


def run(spec: ModelSpec, options: StoppingOptions, pool: WorkerPool | None = None) -> Result:
    """Times a model. Without a pool it runs in this process, unless a setting needs a worker."""
    with executor_for([spec], options, pool, among_ranks=True) as executor:
        if executor.ranks > 1:
            from torchbench_native.workflows import data_parallel

            return data_parallel.measure(executor, options)
        return measure(executor, options)
