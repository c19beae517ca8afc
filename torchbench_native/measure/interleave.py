"""A/B verdicts: short rounds in random order, so that both sides meet the same noise."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Sequence
from typing import Any

from torchbench_native.measure import agreement, cautions, load_cautions
from torchbench_native.measure.labs import Lab
from torchbench_native.measure.plan import (
    COMPARE_SECONDS,
    INSTANCE_MARGIN,
    PATIENCE_SECONDS,
    Plan,
    shares,
)
from torchbench_native.measure.sampler import Sampler
from torchbench_native.measure.trial import Trial, keeping_partial, once_each
from torchbench_native.measure.verdicts import differing_conditions, gate_notices, make_comparison
from torchbench_native.measure.warmup import turn_length, typical_ns
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.stats.patterns import FEWEST_FOR_A_TAIL
from torchbench_native.stats.ratios import Ratio, paired_doubt, paired_log_ratio, paired_ratio

_FEWEST_REPLICATES = 6
_REPLICATE_SECONDS = 0.06
_MOST_STRETCH = 4
_LONGEST_REPLICATE_SHARE = 1 / 16
_WARMUP_SHARE = 0.25
# Once there is a verdict, this much longer at most goes on narrowing the interval.
_POLISH_SHARE = 0.1


class Contest:
    def __init__(
        self, lab: Lab, plan: Plan, phase: str, order: random.Random, check_outputs: bool = True
    ) -> None:
        self.check_outputs = check_outputs and phase == "forward"
        self.lab, self.plan, self.phase, self.order = lab, plan, phase, order
        self.trials = [Trial(spec, phase, lab.new_processes) for spec in lab.specs]
        self.budget = plan.max_time or COMPARE_SECONDS
        self.began: float | None = None
        # For each candidate, one log ratio per replicate.
        self.replicates: list[list[float]] = [[] for _ in lab.specs[1:]]
        self.differences: list[dict[str, Any] | None] = [None] * len(self.replicates)
        self.notices: list[Notice] = []

    def elapsed(self) -> float:
        return 0 if self.began is None else self.lab.seconds() - self.began

    def _warm(self, samplers: Sequence[Sampler]) -> None:
        new = [(t, s) for t, s in zip(self.trials, samplers, strict=True) if t.join(s)]
        if self.began is None:
            for _, sampler in new if self.plan.warmup != 0 else ():
                sampler.take(1, warmup=True)  # it may compile, which is no part of the budget
            self.began = self.lab.seconds()
        for trial, sampler in new:
            limit = _WARMUP_SHARE * self.budget / min(len(new), 3)
            # Noise can keep a steady model from seeming so, which pairing does not mind.
            limit = min(limit, _MOST_STRETCH * trial.quickest_settling)
            trial.warm(sampler, self.plan, self.lab.seconds, limit)

    def _turn(self, sampler: Sampler, count: int | None) -> float:
        if count is None:
            count = turn_length(sampler) if self.phase == "forward" else sampler.cycle
        return typical_ns(sampler, sampler.take(count))

    def _long_enough(self, times: Sequence[Sequence[float]], took: float, least: float) -> bool:
        """A replicate in a noisy spell goes on, since one outlier costs the interval dearly."""
        if took >= min(_MOST_STRETCH * least, _LONGEST_REPLICATE_SHARE * self.budget):
            return True
        margin = self.plan.margin
        return took >= least and all(
            paired_doubt(times[0], candidate)
            <= max(2 * margin, abs(statistics.fmean(earlier or [0])) - margin)
            for earlier, candidate in zip(self.replicates, times[1:], strict=True)
        )

    def _rounds(self, samplers: Sequence[Sampler], calls: int | None, seconds: float) -> None:
        """Exactly `calls` calls of each, or else rounds for at least `seconds`.

        Each order is followed by its reverse, which cancels a steady drift.
        """
        times: list[list[float]] = [[] for _ in samplers]
        order = list(range(len(samplers)))
        began = self.lab.seconds()
        while calls != 0:
            if len(times[0]) % 2:
                order.reverse()
            elif (
                calls is None
                and times[0]
                and self._long_enough(times, self.lab.seconds() - began, seconds)
            ):
                break
            else:
                self.order.shuffle(order)
            count = None if calls is None else min(calls, samplers[0].cycle)
            for index in order:
                times[index].append(self._turn(samplers[index], count))
            calls = None if calls is None or count is None else calls - count
        for replicates, candidate in zip(self.replicates, times[1:], strict=True):
            replicates.append(paired_log_ratio(times[0], candidate))

    def _compare_outputs(self, samplers: Sequence[Sampler]) -> None:
        baseline, *others = (s.host.first_output(s.opened.handle) for s in samplers)
        for index, (sampler, output) in enumerate(zip(samplers[1:], others, strict=True)):
            names = self.trials[0].spec.name, self.trials[index + 1].spec.name
            same_inputs = sampler.opened.fingerprint == samplers[0].opened.fingerprint
            self.differences[index] = found = agreement.difference(baseline, output, same_inputs)
            self.notices += agreement.notices(found, *names)

    def ratios(self) -> list[Ratio]:
        family = max(len(self.replicates), self.plan.family)
        return [paired_ratio(values, family) for values in self.replicates]

    def _settled(self, ratio: Ratio) -> bool:
        plan = self.plan
        if ratio.verdict(plan.margin) == "inconclusive":
            return False
        if plan.gate is not None and ratio.exceeds(plan.gate) is None:
            return False
        narrow = ratio.radius <= math.log1p(plan.precision)
        counts = (sum(len(each.column()) for each in trial.samplers) for trial in self.trials)
        shows_tails = narrow and min(counts) >= FEWEST_FOR_A_TAIL
        return shows_tails or self.elapsed() >= _POLISH_SHARE * self.budget

    def _enough(self, last_took: float) -> bool:
        done, after_next = len(self.replicates[0]), self.elapsed() + last_took
        if self.plan.processes:
            return done >= self.plan.processes
        if done < _FEWEST_REPLICATES:
            return after_next > (self.plan.max_time or PATIENCE_SECONDS)
        return after_next > self.budget or all(map(self._settled, self.ratios()))

    def measure(self) -> Result:
        with keeping_partial(self._result):
            self._run()
        return self._result()

    def _run(self) -> None:
        plan, fixed = self.plan, None
        if plan.iterations is not None:
            parts = plan.processes or max(_FEWEST_REPLICATES, min(10, plan.iterations // 2))
            fixed = shares(plan.iterations, parts, self.lab.specs[0].inputs.turns)
        enough = False
        while not enough:
            done, started = len(self.replicates[0]), self.elapsed()
            with self.lab.replicate() as samplers:
                self._warm(samplers)
                # Shorter replicates are noisier, and hardly cheaper than their set-up.
                overhead = self.elapsed() - started if self.lab.new_instances else 0
                seconds = max(_REPLICATE_SECONDS, overhead / 2)
                self._rounds(samplers, fixed[done] if fixed else None, seconds)
                if done == 0 and self.check_outputs:
                    self._compare_outputs(samplers)
                enough = done + 1 == len(fixed) if fixed else self._enough(self.elapsed() - started)
                if enough or self.lab.new_instances:
                    for trial, sampler in zip(self.trials, samplers, strict=True):
                        trial.finish(sampler)
            plan.progress((done + 1) / len(fixed) if fixed else self.elapsed() / self.budget)

    def _result(self) -> Result:
        benchmarks = [trial.benchmark() for trial in self.trials]
        notices = list(self.notices)
        for trial, benchmark in zip(self.trials, benchmarks, strict=True):
            notices += trial.notices(benchmark, paired=True)
            if self.phase == "load" and trial.spec.mapped:
                advice = "Its load is not the whole cost: see `load --cold` for each."
                notices.append(load_cautions.lazy(trial.spec, "", advice))
        comparisons = []
        for index, ratio in enumerate(self.ratios() if self.replicates[0] else ()):
            baseline, candidate = benchmarks[0], benchmarks[index + 1]
            comparison = make_comparison(baseline, candidate, self.phase, ratio, self.plan)
            comparison.replicates = len(self.replicates[index])
            comparison.output_difference = self.differences[index]
            comparison.differing_conditions = differing_conditions(
                baseline.settings, candidate.settings
            )
            if comparison.verdict == "inconclusive" or comparison.gate == "undecided":
                comparison.advice = self._what_would_settle(ratio)
            comparisons.append(comparison)
            differs = comparison.verdict in ("faster", "slower")
            if (
                differs
                and not self.lab.new_instances
                and abs(ratio.log) < math.log1p(INSTANCE_MARGIN)
            ):
                message = (
                    f"Only one instance of {candidate.name} was timed, and where its memory "
                    "happens to lie can make a difference this small."
                )
                advice = "Confirm it on saved files, which are loaded anew for each replicate."
                notices.append(Notice("one_instance", message, advice))
            notices += cautions.about_the_tails(baseline, candidate)
        notices += gate_notices(comparisons)
        return Result(benchmarks, self.trials[0].environment(), once_each(notices), comparisons)

    def _what_would_settle(self, ratio: Ratio) -> str:
        plan = self.plan
        undecided = ratio.verdict(plan.margin) == "inconclusive"
        edge = plan.margin if undecided or plan.gate is None else plan.gate
        effort = max(2, ratio.effort_to_settle(edge) if ratio.interval else 4)
        wider = f"--margin {math.ceil(100 * math.expm1(abs(ratio.log) + min(ratio.radius, 1)))}%"
        accept = (
            f", or accept a coarser answer with {wider}" if undecided and ratio.radius < 0.2 else ""
        )
        if effort > 100:
            return f"It is too near {edge * 100:g}% to settle here. Use a quieter machine{accept}."
        if plan.processes and plan.processes < _FEWEST_REPLICATES:
            return f"Try --processes {_FEWEST_REPLICATES}, or leave that flag out."
        if plan.iterations is not None:
            return f"Try --iter {math.ceil(plan.iterations * effort)}{accept}."
        if plan.processes:
            return f"Try --processes {math.ceil(plan.processes * effort)}{accept}."
        return f"Try --max-time {math.ceil(max(self.elapsed(), self.budget) * effort)}{accept}."


def measure_contest(lab: Lab, plan: Plan, phase: str, order: random.Random | None = None) -> Result:
    return Contest(lab, plan, phase, order or random.Random()).measure()
