"""`train` under torchrun. Three kinds of step take turns: in DDP, on all ranks without it, alone.

The first two differ by the communication, and the first and the last by the scaling.
"""

from torchbench_native.errors import UsageError
from torchbench_native.options import COMPARE_SECONDS, StoppingOptions
from torchbench_native.processes.executors.already_open import AlreadyOpen
from torchbench_native.processes.executors.lockstep import Lockstep
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.pairings import rounds_of
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.rules.time_budget import TimeBudget
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.intervals import ALPHA
from torchbench_native.stats.paired import total_ratio
from torchbench_native.stats.ratios import Ratio
from torchbench_native.workflows import rates
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder, keeping_partial

_WARMUP_SHARE = 0.1


def _over_ddp(history: History, side: int) -> Ratio:
    """That side's mean time, over the mean of the steps in DDP."""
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


def _lead(spec: ModelSpec, options: StoppingOptions, ranks: Lockstep) -> Result:
    samplers, builder = [ranks.together, ranks.apart, ranks.alone], BenchmarkBuilder(spec)
    history = History(AlreadyOpen([spec] * len(samplers), samplers))
    budget = options.max_time or COMPARE_SECONDS
    rule: StoppingRule = TimeBudget(budget, options.max_time)
    if options.iterations is not None:
        rule = FixedCount([options.iterations], longest_turn=spec.turns)
    warm_up = WarmUp(options.warmup, _WARMUP_SHARE * budget)

    def result() -> Result:
        benchmark = builder.benchmark([ranks.together])
        benchmark.settings["ranks"] = ranks.size
        if all(side.column() for side in samplers):
            for phase, side in (("step_without_ddp", ranks.apart), ("step_alone", ranks.alone)):
                run = Run(0, side.column(warmup=True), side.column(), side.blocks[-1].batch)
                benchmark.series.append(Series(phase, "ns", [run]))
            rates.add_to(benchmark)
            _add_scaling(benchmark, history, ranks.size)
        notices = builder.notices([ranks.together], benchmark, paired=True)
        return builder.result([ranks.together], [benchmark], notices)

    with keeping_partial(result):
        sample(history, rule, warm_up, options.progress)
        builder.explain(ranks.alone, limits=True)
    return result()


def train_on_all_ranks(spec: ModelSpec, options: StoppingOptions) -> Result:
    """Every rank calls it, and gets rank 0's result."""
    if options.processes or spec.process.python or options.iterations == 0:
        cause = "Under torchrun, each rank takes its steps in its own process."
        raise UsageError(cause, "Leave --processes, --python and --iter 0 out.")
    spec.require_runnable()
    with Lockstep(spec) as ranks:
        if ranks.rank:
            result: Result = ranks.follow()
        else:
            ranks.release(result := _lead(spec, options, ranks))
    return result
