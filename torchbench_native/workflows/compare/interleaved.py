"""`compare` on models: short interleaved rounds in random order, so all see the same noise."""

import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from typing import Literal

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import COMPARE_SECONDS, INSTANCE_MARGIN, StoppingOptions
from torchbench_native.processes.executors.choosing import executor_for, spin_against_each_other
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.live_models import in_temporary_files
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.results.reference import add_relative_cost
from torchbench_native.results.workloads import FORWARD, LOAD, WORKLOADS, Workload
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.loop import Hooks, sample
from torchbench_native.sampling.pairings import Pairing, on_data, pairings, rounds_of
from torchbench_native.sampling.reference import ReferenceTimer
from torchbench_native.sampling.rules.fixed_count import FixedCount
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.rules.verdict import Verdict
from torchbench_native.sampling.turns import shares
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.paired import FEWEST_REPLICATES, typical_ratio
from torchbench_native.stats.ratios import Ratio
from torchbench_native.text import distinct
from torchbench_native.workflows.common import agreement, compile_payoff, output_faults
from torchbench_native.workflows.common.benchmarks import (
    BenchmarkBuilder,
    keeping_partial,
    once_each,
    reference_of,
)
from torchbench_native.workflows.common.notices import heavy_tail, lazy_load, same_code
from torchbench_native.workflows.compare import contention, layer_changes, step_changes, verdicts
from torchbench_native.workflows.compare.kernel_times import KernelTimes
from torchbench_native.workflows.compare.output_checks import OutputChecks
from torchbench_native.workflows.layers import observed, profile_in_stretches

_WARMUP_SHARE = 0.25
_LINES_SHARE = 0.12
_LOAD_WARMUP = 2
_MOST_STRETCH = 4
_ROUGH_RADIUS = 0.05
_USUAL_REPLICATES = range(6, 11)  # for a fixed count
# Whether to profile too. "on_failure" profiles only if a gate is not passed and the models can be
# profiled.
Layers = bool | Literal["on_failure"]


class Interleaving:
    """Measures interleaved models in one executor, and derives the verdicts."""

    def __init__(
        self,
        executor: Executor,
        options: StoppingOptions,
        ranking: StoppingRule | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        """Sets up the measurement. `ranking` is the rule for forms, whose outputs are checked."""
        self.history, self._options = History(executor), options
        self._specs, self._workload = executor.specs, executor.specs[0].workload
        self._builders = [BenchmarkBuilder(spec, executor.new_processes) for spec in self._specs]
        self._budget = options.max_time or COMPARE_SECONDS
        self._checks_outputs = self._workload.calls_model and ranking is None
        self._verdict, self._ranking = verdict or Verdict(options), ranking
        self._outputs = OutputChecks()
        self._kernel_times = KernelTimes()
        self.first_notices: list[Notice] = []  # the caller's, which a partial result gets too
        # Each notice of the result, with the names of the models that it is about.
        self.notices: list[tuple[Notice, Sequence[str]]] = []

    def _rule(self) -> StoppingRule:
        options, cycle = self._options, self._specs[0].turns
        if options.iterations is None:
            return self._ranking or self._verdict
        usual = max(_USUAL_REPLICATES[0], min(_USUAL_REPLICATES[-1], options.iterations // 2))
        parts = options.processes or usual
        longest = 1 if on_data(self.history) else cycle
        return FixedCount(shares(options.iterations, parts, cycle), longest_turn=longest)

    def alpha(self, verdicts: int) -> float:
        """Returns the false-positive rate allowed for each of `verdicts` intervals."""
        return self._verdict.alpha(verdicts)

    def _look_closer(self, replicate: Replicate, last: bool) -> None:
        models, has_data = replicate.samplers[: len(self._specs)], on_data(self.history)
        if self._checks_outputs and not self._outputs.differences:
            self._outputs.check(models, has_data)
        if self._checks_outputs and self._workload is FORWARD:
            self._kernel_times.measure(models)
        if last and self._checks_outputs:
            self._outputs.recheck(models, has_data)
        if last:
            for builder, sampler in zip(self._builders, replicate.samplers, strict=True):
                builder.explain(sampler, limits=False)
                if self._workload.has_lines and self._options.iterations is None:
                    builder.sample_lines(sampler, _LINES_SHARE * self._budget)

    def measure(
        self,
        chance: random.Random | None = None,
        reference: bool = False,
        may_restart: bool = False,
    ) -> Result:
        """Runs the comparison.

        `reference` also times the reference workload, for later comparisons. With `may_restart`,
        it raises Contention if other work leaves too few cores for the models' threads.
        """
        options, limit = self._options, _WARMUP_SHARE * self._budget / min(len(self._specs), 3)
        batches = options.iterations is None and self._workload.calls_model
        # Noise can stop a steady model from looking settled, but pairing tolerates that.
        warm_up = WarmUp(options.warmup, limit, batches, stretch=_MOST_STRETCH)
        if options.iterations is None:
            warm_up.starts_over_within = self._budget / 2
        history, rule = self.history, self._rule()
        hooks = Hooks(after_replicate=self._look_closer)
        if reference:
            timer = ReferenceTimer(history)
            hooks.before_rounds, hooks.after_round = timer.before_rounds, timer.after_round
        elif may_restart:
            hooks.after_round = contention.ContentionWatch()
        with keeping_partial(self._result):
            sample(history, rule, warm_up, options.progress, hooks, chance)
        return self._result()

    def _note(self, notices: Sequence[Notice], *models: int) -> None:
        names = [self._specs[model].name for model in models]
        self.notices += [(each, names) for each in once_each(notices)]

    def _benchmark(self, model: int) -> Benchmark:
        builder, instances = self._builders[model], self.history.samplers_of(model)
        benchmark = builder.benchmark(instances)
        benchmark.reference = reference_of(self.history, model)
        add_relative_cost(benchmark)
        self._note(builder.notices(instances, benchmark, paired=True), model)
        if self._workload is LOAD and builder.spec.mapped:
            advice = "The load time is not the full cost. Run `load --cold` on each model."
            self._note([lazy_load(builder.spec, "", advice)], model)
        return benchmark

    def _comparison(
        self, benchmarks: Sequence[Benchmark], pairing: Pairing, alpha: float
    ) -> Comparison:
        model, options = pairing.model, self._options
        baseline, candidate, phase = benchmarks[0], benchmarks[model], pairing.phase
        judged = pairing.judged(alpha, options.margin)
        comparison = verdicts.make_comparison((baseline, candidate), phase, judged, options)
        comparison.shape, comparison.seconds = pairing.shape, self._seconds
        comparison.per_sample = any(each.items != 1 for each in self.history.current.samplers)
        comparison.replicates, ratio = pairing.typical.replicates, judged.headline
        comparison.output_difference = self._outputs.differences.get((model, pairing.shape))
        self._kernel_times.add_to(comparison, model, alpha)
        settings = baseline.settings, candidate.settings
        comparison.differing_conditions = verdicts.differing_conditions(*settings)
        # The recheck on new values confirms or clears a suspected cache.
        if comparison.output_fault != "non_finite":
            comparison.output_fault = self._outputs.faults.get(model, comparison.output_fault)
        verdicts.apply_gate(comparison, options.fail_if_slower)
        if self._specs[0].source.runs_itself:
            step_changes.add_to(comparison, baseline, candidate)
        if verdicts.is_open(comparison):
            comparison.advice = self._what_would_settle(judged.total if judged.other else ratio)
        differs = comparison.verdict in ("faster", "slower")
        slight = differs and abs(ratio.log) < math.log1p(INSTANCE_MARGIN)
        if slight and not self.history.executor.new_instances:
            message = f"Only one instance of {candidate.name} was timed, and memory placement "
            message += "alone can cause a difference this small."
            advice = "Confirm it with saved model files, which are loaded again for each replicate."
            self._note([Notice("one_instance", message, advice)], model)
        if "threads" in comparison.differing_conditions and not self.history.executor.new_processes:
            message = (
                f"{candidate.name} shares a process with a model of another thread count, and "
            )
            message += "switching counts can slow either one down."
            advice = (
                "Name the models as files or package.module:callable, so that each thread count "
                "gets its own process."
            )
            self._note([Notice("shared_process", message, advice)], model)
        if self._workload.verdicts:  # the break-even point is counted in whole requests
            whole = typical_ratio(rounds_of(self.history.complete, 0, model)).ratio(alpha)
            compile_payoff.note_against(baseline, candidate, whole.value, whole.interval)
        elif pairing.shape is None:  # with several shapes, break-even depends on their mix
            compile_payoff.note_against(baseline, candidate, comparison.ratio, comparison.interval)
        self._note(same_code(baseline, candidate), model)
        explained = comparison.other_ratio is not None or pairing.shape is not None
        if not explained and (heavy := heavy_tail(baseline, candidate)):
            self._note([heavy[0]], 0 if heavy[1] is baseline else model)
        return comparison

    def _result(self) -> Result:
        self.notices, history, specs = [], self.history, self._specs
        self._seconds = history.elapsed()
        for (model, _), difference in self._outputs.differences.items():
            self._note(agreement.notices(difference, specs[0].name, specs[model].name), 0, model)
        for model, fault in self._outputs.faults.items():
            self._note(output_faults.notices(fault, specs[0].name, specs[model].name), model)
        benchmarks = [self._benchmark(model) for model in range(len(specs))]
        found = pairings(history)
        comparisons = [self._comparison(benchmarks, e, self.alpha(len(found))) for e in found]
        judged = zip(found, comparisons, strict=True)
        undecided = [pairing.model for pairing, each in judged if each.gate == "undecided"]
        self._note(verdicts.gate_notices(comparisons), *undecided)
        if self._ranking is None:
            self._note(verdicts.overtime_notices(self._seconds, self._options), *range(len(specs)))
        notices = self.first_notices + [notice for notice, _ in self.notices]
        result = self._builders[0].result(history.samplers_of(0), benchmarks, notices)
        result.comparisons = comparisons
        return result

    def _what_would_settle(self, ratio: Ratio) -> str:
        options, gate = self._options, self._options.fail_if_slower
        edge = options.margin if gate is None else gate
        effort = max(2, ratio.effort_to_settle(edge) if ratio.interval else 4)
        wider = f"--margin {math.ceil(100 * math.expm1(abs(ratio.log) + min(ratio.radius, 1)))}%"
        near = gate is None and ratio.radius < 0.2
        accept = f", or accept a coarser answer with {wider}" if near else ""
        if effort > 100 and ratio.radius > _ROUGH_RADIUS:
            effort = 16  # an estimate this rough may be near the limit by chance
        if effort > 100:
            return (
                f"The difference is too close to {edge * 100:g}% to decide here. Use a quieter "
                f"machine{accept}."
            )
        if options.processes and options.processes < FEWEST_REPLICATES:
            return f"Try --processes {_USUAL_REPLICATES[0]}, or leave that flag out."
        seconds = math.ceil(max(self._seconds, self._budget) * effort)
        if options.iterations is not None:
            return f"Try --iter {math.ceil(options.iterations * effort)}{accept}."
        if options.processes:
            more = f"--processes {math.ceil(options.processes * effort)}"
            return f"Try {more} --max-time {seconds}{accept}."
        if not ratio.interval:
            return f"Too few repeats ran to give a confidence interval. Try --max-time {seconds}."
        return f"Try --max-time {seconds}{accept}."


def workload_for(phase: str | None) -> Workload:
    comparable = {each.name: each for each in WORKLOADS if each.comparable}
    for each in WORKLOADS:  # one part of a sample, such as the first token
        comparable |= {part: each.judged_on(part) for part, _ in each.verdicts}
    if (workload := comparable.get(phase or FORWARD.name)) is None:
        cause = f"Models cannot be compared on {phase!r}."
        raise UsageError(cause, f"Use one of {', '.join(comparable)}.")
    return workload


def _refuse_idle_settings(spec: ModelSpec) -> None:
    """Rejects settings without effect, which would make different candidates look equivalent."""
    if spec.workload.calls_model and (flag := spec.flag_given_for("loads")):
        raise UsageError(f"{flag} applies only to loads.", "Add --phase load, or leave it out.")
    if not spec.workload.calls_model and (flag := spec.flag_given_for("calls")):
        raise UsageError(
            f"{flag} has no effect on a load.", "Leave out either that flag or --phase load."
        )


def prepared(
    specs: Sequence[ModelSpec], options: StoppingOptions
) -> tuple[list[ModelSpec], StoppingOptions]:
    """Validates the candidates, and gives them distinct names and shared default inputs."""
    if options.iterations == 0:
        raise UsageError("A comparison needs samples.", "Raise --iter, or leave it out.")
    for spec in specs:
        _refuse_idle_settings(spec)
    if not specs[0].workload.calls_model and options.warmup is None:
        options = dataclasses.replace(options, warmup=_LOAD_WARMUP)
    # Without given inputs, all candidates use those of the first file that has example inputs.
    carriers = tuple(spec.source for spec in specs if spec.source.file)
    named = zip(specs, distinct([spec.name for spec in specs]), strict=True)
    return [spec.changed(name=name, carriers=carriers) for spec, name in named], options


def have_layers(specs: Sequence[ModelSpec]) -> bool:
    return all(
        s.workload.calls_model and s.runtime.reports_operators and s.work.inputs.turns == 1
        for s in specs
    )


def on_free_cores(
    specs: Sequence[ModelSpec],
    options: StoppingOptions,
    pool: WorkerPool | None,
    isolate: bool = False,
    new_rule: Callable[[], Verdict | None] = lambda: None,
    may_restart: bool = True,
) -> tuple[Result, Sequence[ModelSpec]]:
    """Compares prepared specs, with fewer threads if the cores are busy. Returns those measured."""
    may_restart &= contention.may_use_fewer_threads(specs, options)
    try:
        with executor_for(specs, options, pool, isolate) as executor:
            turns = Interleaving(executor, options, verdict=new_rule())
            return turns.measure(may_restart=may_restart), specs
    except contention.Contention as found:
        fewer, notice = [each.changed(threads=found.threads) for each in specs], found.notice
    with executor_for(fewer, options, pool, isolate) as executor:
        turns = Interleaving(executor, options, verdict=new_rule())
        turns.first_notices.append(notice)
        return turns.measure(), fewer


def compare(
    specs: Sequence[ModelSpec],
    options: StoppingOptions,
    pool: WorkerPool | None = None,
    isolate: bool = False,
    layers: Layers = False,
) -> Result:
    if spin_against_each_other(specs) and any(spec.source.is_live for spec in specs):
        with in_temporary_files(specs) as saved:
            return compare(saved, options, pool, isolate, layers)
    specs, options = prepared(specs, options)
    if layers and layers != "on_failure":  # refused before anything is measured
        if not specs[0].workload.calls_model:
            raise UsageError("A load has no layers.", "Leave --layers or --phase out.")
        for spec in specs:
            observed(spec, "profile")
    result, specs = on_free_cores(specs, options, pool, isolate)
    if layers == "on_failure":
        layers = any(each.gate != "passed" for each in result.comparisons) and have_layers(specs)
    if layers:
        try:
            layer_changes.add_profiles(result, *profile_in_stretches(specs, options, pool, isolate))
        except (BenchmarkError, KeyboardInterrupt) as error:
            error.result = result  # type: ignore[union-attr]
            raise
    return result
