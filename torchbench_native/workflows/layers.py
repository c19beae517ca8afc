"""`count` and `profile`. Plain and profiled calls are interleaved, which gives the overhead too.

Operators are timed in separate calls with more overhead, so their sum differs a little from the
modules' sum. A module with two names has one row. Files reveal sharing only through weights, so in
a file a shared module without weights has one row per name. An export does not show whether a
module without operators ran. Where TorchScript might fuse across modules, call stacks replace
marks, which costs several times more, and a fused kernel is attributed to the root.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torchbench_native import findings, protocol
from torchbench_native.errors import UsageError
from torchbench_native.options import PROFILE_SECONDS, StoppingOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.layers.tables import Stretches, Tables
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import FORWARD, WORKLOADS, Workload
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.loop import Hooks, sample
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.rules.time_budget import MOST_ROUNDS, TimeBudget
from torchbench_native.sampling.turns import typical_ns
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec, ObserverSpec
from torchbench_native.stats import intervals, order
from torchbench_native.workflows.common import starvation
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder, keeping_partial

_LAYERS = "torchbench_native.host.observers.layers.observer:Layers"
_OWN_PROFILER = "torchbench_native.host.observers.layers.own_profiler:OperatorTimes"
_WARMUP_SHARE = 0.2
_LINES_SHARE = 0.4  # of the budget, on top of it
_OVERHEAD_STRETCHES = 20
_NOTABLE_OVERHEAD = 0.1
_FEWEST_PAIRED, _MOST_STRETCHES = 8, 40  # rounds, for the test of each layer's change


def workload_that_calls(phase: str | None, done: str) -> Workload:
    known = {each.name: each for each in WORKLOADS if each.calls_model}
    if (workload := known.get(phase or FORWARD.name)) is None:
        raise UsageError(f"{phase!r} cannot be {done}.", f"Use one of {', '.join(known)}.")
    return workload


def observed(spec: ModelSpec, command: str) -> ModelSpec:
    spec.require_runnable()
    is_own = command == "profile" and spec.runtime.has_own_profiler
    if spec.runtime.has_own_profiler and not is_own:
        cause = f"{spec.name} is an {spec.source.format.title} file, whose work cannot be counted."
        raise UsageError(
            cause, "Count the model that it was made from, or use `profile` to time its parts."
        )
    if not (spec.runtime.reports_operators or is_own):
        cause = f"The layers of {spec.name} cannot be inspected: the kernels of an "
        cause += f"{spec.source.format.title} file are compiled, and report no operators."
        advice = f"Give `{command}` the exported program that it was made from."
        raise UsageError(cause, f"{advice} `run` can time it as a whole.")
    if spec.work.inputs.turns > 1:
        raise UsageError(f"`{command}` takes one shape, not a range.", "Choose one size.")
    observer = _OWN_PROFILER if is_own else _LAYERS
    return spec.changed(observer=ObserverSpec(command, observer, only_counts=command == "count"))


def count(spec: ModelSpec, options: StoppingOptions, pool: WorkerPool | None = None) -> Result:
    if spec.source.random_weights and spec.runtime_options.device is None:
        spec = spec.changed(device="meta")  # so that nothing is allocated
    spec = observed(spec, "count")
    with executor_for([spec], options, pool) as executor:
        builder = BenchmarkBuilder(spec)
        with executor.replicate() as samplers:
            samplers[0].ask(protocol.CountCall())
            tables = samplers[0].ask(protocol.GetTables())
            samplers[0].finish(first=False)
    benchmark = builder.without_samples(samplers).with_tables(tables)
    notices = builder.notices(samplers, benchmark) + tables.notices
    return builder.result(samplers, [benchmark], notices)


@dataclass
class _Profile:
    """One model's profile: its plain calls, its profiled calls, and the resulting tables."""

    builder: BenchmarkBuilder
    observed: list[Sampler] = field(default_factory=list)  # operators, then modules if it has any
    tables: Tables | None = None

    def observe(self, plain: Sampler, warm_up: WarmUp, clock: Callable[[], float]) -> None:
        def add(operators: bool) -> None:
            self.observed.append(plain.open_beside(protocol.OpenObserved(operators)))
            dataclasses.replace(warm_up).run(self.observed[-1], clock)

        add(operators=True)
        if plain.ask(protocol.CountCall()):
            add(operators=False)
        plain.ask(protocol.ForgetTimes())

    def benchmark(self, history: History, model: int) -> tuple[Benchmark, list[Notice]]:
        plain = history.samplers_of(model)
        benchmark = self.builder.benchmark(plain)
        notices = self.builder.notices(plain, benchmark)
        if self.tables is None:  # the run was cut short, so only the plain calls are kept
            benchmark.observer = None
            return benchmark, notices
        observed, turns = self.observed[-1], history.current.samples
        run = Run(0, observed.column(warmup=True), observed.column())
        benchmark.series.append(Series("profiled", "ns", [run]))
        rounds = zip(turns[plain[0]], turns[observed], strict=True)
        excess = [typical_ns(observed, b) / typical_ns(plain[0], a) - 1 for a, b in rounds]
        overhead = order.median(excess)
        interval = intervals.order_interval(order.stretch_medians(excess, _OVERHEAD_STRETCHES))
        benchmark.metrics |= {"overhead": overhead, "overhead_interval": interval and [*interval]}
        if overhead > _NOTABLE_OVERHEAD and interval and interval[0] > 0:
            message = f"Profiling made {benchmark.name} {overhead:.0%} slower."
            advice = (
                "Rows with many short calls are overstated. The reported latency comes from "
                "unprofiled calls."
            )
            notices.append(Notice("profile_overhead", message, advice))
        benchmark = benchmark.with_tables(self.tables)
        if "lines" in benchmark.metrics:
            findings.add_to(benchmark)
            notices = [each for each in notices if each.code != "waits_for_data"]  # it is a finding
        return benchmark, notices + self.tables.notices


def profile(
    specs: Sequence[ModelSpec],
    options: StoppingOptions,
    pool: WorkerPool | None = None,
    limits: bool = False,
) -> Result:
    return profile_in_stretches(specs, options, pool, limits=limits)[0]


def profile_in_stretches(
    specs: Sequence[ModelSpec],
    options: StoppingOptions,
    pool: WorkerPool | None = None,
    isolate: bool = False,
    limits: bool = False,
) -> tuple[Result, list[Stretches]]:
    """Profiles the models, interleaved. Their stretches of calls pair up, if there are several."""
    is_paired = len(specs) > 1
    if options.iterations == 0:
        raise UsageError("A profile needs calls.", "Raise --iter, or leave it out.")
    specs = [observed(spec, "profile") for spec in specs]
    budget = options.max_time or PROFILE_SECONDS * len(specs)
    warm_up = WarmUp(options.warmup, _WARMUP_SHARE * budget / len(specs))
    rule: StoppingRule = TimeBudget(budget, options.max_time, _FEWEST_PAIRED if is_paired else 1)
    if options.iterations is not None:
        rule = FixedCount([options.iterations], math.ceil(options.iterations / MOST_ROUNDS))

    def observe(replicate: Replicate) -> None:
        for each, plain in zip(profiles, [*replicate.samplers], strict=True):
            each.observe(plain, warm_up, executor.seconds)
            replicate.samplers += each.observed

    def fetch_tables(replicate: Replicate, _last: bool) -> None:
        stretches = min(replicate.rounds, _MOST_STRETCHES) if is_paired else 0
        for each, plain in zip(profiles, replicate.samplers, strict=False):
            each.tables = plain.ask(protocol.GetTables(limits, stretches))
            # A caller who fixes both counts may have inputs for only that many calls.
            is_exact = options.iterations is not None and options.warmup is not None
            if not (is_paired or is_exact or each.builder.spec.runtime.has_own_profiler):
                is_starved = bool(starvation.cores_taken_from([plain]))
                seconds, most = _LINES_SHARE * budget, options.iterations or math.inf
                each.tables.metrics |= plain.ask(
                    protocol.ObserveLines(seconds, most, True, is_starved)
                )

    def result() -> Result:
        parts = [each.benchmark(history, index) for index, each in enumerate(profiles)]
        notices = [notice for _, found in parts for notice in found]
        return profiles[0].builder.result(history.samplers_of(0), [b for b, _ in parts], notices)

    with executor_for(specs, options, pool, isolate) as executor:
        history, profiles = History(executor), [_Profile(BenchmarkBuilder(spec)) for spec in specs]
        with keeping_partial(result):
            sample(history, rule, warm_up, options.progress, Hooks(observe, fetch_tables))
    return result(), [each.tables.stretches if each.tables else {} for each in profiles]
