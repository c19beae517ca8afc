"""`train` under torchrun: measures communication overhead and scaling.

Three kinds of step are interleaved: with DDP, on all ranks without DDP, and on one rank alone. The
first two differ by the communication time. The first and the last give the scaling.
"""

from torchbench_native.options import COMPARE_SECONDS, StoppingOptions
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.results import rates
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.pairings import rounds_of
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.rules.time_budget import TimeBudget
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.paired import total_ratio
from torchbench_native.stats.ratios import Ratio
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder, keeping_partial

_WARMUP_SHARE = 0.1


def _over_ddp(history: History, side: int) -> Ratio:
    """Returns the ratio of one side's mean step time to the mean step time with DDP."""
    estimate = total_ratio(rounds_of(history.complete, 0, side))
    return Ratio(estimate.log, estimate.radius_of_rounds(ALPHA))


def _add_scaling(benchmark: Benchmark, history: History, ranks: int) -> None:
    step_ns, metrics = 1e9 / benchmark.metrics["calls_per_second"], benchmark.metrics
    apart, alone = _over_ddp(history, 1), _over_ddp(history, 2)
    metrics["communication_ns"] = step_ns * (1 - apart.value)
    lost = [step_ns * (1 - end) for end in apart.interval or ()]
    metrics["communication_interval_ns"] = sorted(lost) or None
    metrics["scaling"] = ranks * alone.value
    metrics["scaling_interval"] = [ranks * end for end in alone.interval or ()] or None


def _measure(executor: Executor, options: StoppingOptions) -> Result:
    spec, history = executor.specs[0], History(executor)
    builder = BenchmarkBuilder(spec)
    budget = options.max_time or COMPARE_SECONDS
    rule: StoppingRule = TimeBudget(budget, options.max_time)
    if options.iterations is not None:
        rule = FixedCount([options.iterations], longest_turn=spec.turns)
    warm_up = WarmUp(options.warmup, _WARMUP_SHARE * budget)

    def result() -> Result:
        together, apart, alone = samplers = history.current.samplers
        benchmark = builder.benchmark([together])
        benchmark.settings["ranks"] = executor.ranks
        if all(side.column() for side in samplers):
            for phase, side in (("step_without_ddp", apart), ("step_alone", alone)):
                run = Run(0, side.column(warmup=True), side.column(), side.blocks[-1].batch)
                benchmark.series.append(Series(phase, "ns", [run]))
            rates.add_to(benchmark)
            _add_scaling(benchmark, history, executor.ranks)
        notices = builder.notices([together], benchmark, paired=True)
        return builder.result([together], [benchmark], notices)

    with keeping_partial(result):
        sample(history, rule, warm_up, options.progress)
        builder.explain(history.current.samplers[-1], limits=True)
    return result()


def measure(executor: Executor, options: StoppingOptions) -> Result:
    """Every rank calls this, and gets the first rank's result."""
    return executor.lead(lambda: _measure(executor, options))
