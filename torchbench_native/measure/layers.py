"""Counts and profiles. Plain and observed calls take turns, which measures the overhead too."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import cast

from torchbench_native.measure.labs import Lab
from torchbench_native.measure.plan import PATIENCE_SECONDS, PROFILE_SECONDS, Plan
from torchbench_native.measure.sampler import Sampler
from torchbench_native.measure.trial import Trial, keeping_partial, once_each
from torchbench_native.measure.warmup import turn_length, typical_ns, warm_up, warm_up_exactly
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.tables import Tables
from torchbench_native.stats.intervals import order_interval
from torchbench_native.stats.order import median, stretch_medians

_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 400
_WARMUP_SHARE = 0.2
_OVERHEAD_STRETCHES = 20
_NOTABLE_OVERHEAD = 0.1


def measure_counts(lab: Lab) -> Result:
    trial = Trial(lab.specs[0], "count")
    with lab.replicate() as (sampler,):
        trial.join(sampler)
        opened = sampler.opened
        sampler.host.tally(opened.handle)
        tables = sampler.host.tables(opened.handle, False)
        notices = opened.notices + sampler.finish(thorough=False).notices + tables.notices
    benchmark = Benchmark(
        trial.spec.name, trial.model, [], opened.environment | opened.settings, kind="count"
    )
    return Result([benchmark.with_tables(tables)], trial.environment(), once_each(notices))


class _Profile:
    """One model's samplers: plain, then with its operators timed, then with its modules timed."""

    def __init__(self, trial: Trial, plain: Sampler) -> None:
        self.trial, self.samplers = trial, [plain]
        self.turns: dict[Sampler, list[float]] = {}
        self.tables: Tables | None = None
        trial.join(plain)

    def warm(self, lab: Lab, plan: Plan, limit: float) -> None:
        plain = self.samplers[0]
        host, handle = plain.host, plain.opened.handle

        def warm(sampler: Sampler) -> None:
            self.turns[sampler] = []
            if plan.warmup is not None:
                warm_up_exactly(sampler, plan.warmup, may_batch=False)
            else:
                settled = warm_up(sampler, lab.seconds, limit, may_batch=False)
                self.trial.settled += [settled] * (sampler is plain)

        def observe(operators: bool) -> None:
            self.samplers.append(plain.sibling(host.open_observed(handle, operators)))
            warm(self.samplers[-1])

        warm(plain)
        observe(operators=True)
        if host.tally(handle):
            observe(operators=False)
        host.forget_times(handle)

    def turn(self, sampler: Sampler, count: int | None) -> None:
        taken = sampler.take(count or turn_length(sampler))
        self.turns[sampler].append(typical_ns(sampler, taken))

    def _overhead(self) -> dict[str, object]:
        plain, observed = (self.turns[self.samplers[index]] for index in (0, -1))
        excess = [b / a - 1 for a, b in zip(plain, observed, strict=True)]
        interval = order_interval(stretch_medians(excess, _OVERHEAD_STRETCHES))
        return {"overhead": median(excess), "overhead_interval": interval and list(interval)}

    def benchmark(self) -> tuple[Benchmark, list[Notice]]:
        benchmark = self.trial.benchmark()
        notices = self.trial.notices(benchmark)
        if self.tables is None:
            return benchmark, notices
        benchmark.kind, observed = "profile", self.samplers[-1]
        run = Run(0, observed.column(warmup=True), observed.column())
        benchmark.series.append(Series("profiled", "ns", [run]))
        benchmark.metrics |= self._overhead()
        overhead, interval = (benchmark.metrics[key] for key in ("overhead", "overhead_interval"))
        if overhead > _NOTABLE_OVERHEAD and interval and interval[0] > 0:
            message = f"Profiling made {benchmark.name} {overhead:.0%} slower."
            advice = "Rows with many short calls are overstated; the plain calls give its latency."
            notices.append(Notice("profile_overhead", message, advice))
        return benchmark.with_tables(self.tables), notices + self.tables.notices


def _take_turns(profiles: Sequence[_Profile], lab: Lab, plan: Plan, budget: float) -> None:
    turns = [(profile, sampler) for profile in profiles for sampler in profile.samplers]
    began, rounds, left = lab.seconds(), 0, plan.iterations
    while left != 0:
        # Each order is followed by its reverse, which cancels a steady drift.
        turns = turns[::-1] if rounds % 2 else random.SystemRandom().sample(turns, len(turns))
        count = left and min(left, -(-cast(int, plan.iterations) // _MOST_ROUNDS))
        for profile, sampler in turns:
            profile.turn(sampler, count)
        rounds, elapsed = rounds + 1, lab.seconds() - began
        if left and count and plan.iterations:
            left -= count
            plan.progress(1 - left / plan.iterations)
            continue
        plan.progress(elapsed / budget)
        limit = budget if rounds >= _FEWEST_ROUNDS else plan.max_time or PATIENCE_SECONDS
        if elapsed >= limit or rounds >= _MOST_ROUNDS * budget / PROFILE_SECONDS:
            return


def measure_profiles(lab: Lab, plan: Plan, limits: bool) -> Result:
    """Several models take turns too, so that their layers can be compared."""
    trials = [Trial(spec, "forward") for spec in lab.specs]
    budget = plan.max_time or PROFILE_SECONDS * len(trials)
    profiles: list[_Profile] = []

    def result() -> Result:
        parts = [profile.benchmark() for profile in profiles]
        notices = once_each([notice for _, found in parts for notice in found])
        return Result([benchmark for benchmark, _ in parts], trials[0].environment(), notices)

    with keeping_partial(result), lab.replicate() as samplers:
        profiles += map(_Profile, trials, samplers)
        for profile in profiles:
            profile.warm(lab, plan, _WARMUP_SHARE * budget / len(trials))
        _take_turns(profiles, lab, plan, budget)
        for profile, sampler in zip(profiles, samplers, strict=True):
            profile.trial.finish(sampler)
            profile.tables = sampler.host.tables(sampler.opened.handle, limits)
    return result()
