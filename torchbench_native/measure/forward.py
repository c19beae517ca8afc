"""Forward latency: warm up, then sample until the median is precise or the time is up."""

from __future__ import annotations

from torchbench_native.measure.labs import Lab
from torchbench_native.measure.plan import PATIENCE_SECONDS, RUN_SECONDS, Plan, shares
from torchbench_native.measure.sampler import Sampler
from torchbench_native.measure.trial import Trial, keeping_partial, once_each
from torchbench_native.measure.warmup import count_for
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted

FEWEST_PROCESSES = 5
_FEWEST_SAMPLES = 10
_MOST_SAMPLES = 200_000
_WARMUP_SHARE = 0.4
# A machine's speed wanders over seconds, so a precise figure from less than this is luck.
_SHORTEST_SECONDS, _SHORTEST_LOCAL_SECONDS = 2.0, 0.5
_BLOCK_NS = 0.1e9


class _Measurement:
    def __init__(self, lab: Lab, plan: Plan) -> None:
        self.lab, self.plan = lab, plan
        self.trial = Trial(lab.specs[0], "forward")
        self.budget = plan.max_time or RUN_SECONDS
        self.patience = plan.max_time or PATIENCE_SECONDS
        self.began: float | None = None

    def elapsed(self) -> float:
        return 0 if self.began is None else self.lab.seconds() - self.began

    def warm(self, sampler: Sampler) -> None:
        self.trial.join(sampler)
        if self.began is None:
            # The first call may compile for minutes, which is no part of the budget.
            if self.plan.warmup != 0:
                sampler.take(1, warmup=True)
            self.began = self.lab.seconds()
        self.trial.warm(sampler, self.plan, self.lab.seconds, _WARMUP_SHARE * self.budget)

    def precise(self) -> bool:
        shortest = _SHORTEST_SECONDS if self.lab.new_processes else _SHORTEST_LOCAL_SECONDS
        if self.elapsed() < shortest:
            return False
        summary = self.trial.series("forward").summary
        error = summary.sampling_error if summary else None
        return error is not None and error <= self.plan.precision

    def counted_calls(self, iterations: int) -> None:
        cycle = self.trial.spec.inputs.turns
        # A few processes give no interval either, so short of enough for all there is one.
        worthwhile = self.lab.new_processes and iterations >= FEWEST_PROCESSES * max(2, cycle)
        counts = shares(
            iterations, self.plan.processes or (FEWEST_PROCESSES if worthwhile else 1), cycle
        )

        done = 0
        for count in counts:
            with self.lab.replicate() as (sampler,):
                self.warm(sampler)
                goal = done + count
                while done < goal:
                    done += len(sampler.take(goal - done, budget_ns=_BLOCK_NS))
                    self.plan.progress(done / iterations)
                self.trial.finish(sampler)

    def sample_for(self, sampler: Sampler, seconds: float, least: int) -> None:
        deadline = self.lab.seconds() + seconds
        taken = 0 if sampler.blocks else len(sampler.take(sampler.cycle))
        while taken < least or (self.lab.seconds() < deadline and taken < _MOST_SAMPLES / 20):
            span = min(_BLOCK_NS, max(deadline - self.lab.seconds(), 0) * 1e9)
            budget = _BLOCK_NS * 2 if sampler.cycle == 1 else None
            taken += len(sampler.take(count_for(sampler, span), budget_ns=budget))
            self.plan.progress(self.elapsed() / self.budget)

    def rest_in(self, sampler: Sampler) -> None:
        """Spends what is left of the budget in one process."""
        while True:
            self.sample_for(sampler, min(self.budget / 16, self.budget - self.elapsed()), least=1)
            taken = len(sampler.column())
            limit = self.patience if taken < _FEWEST_SAMPLES else self.budget
            if self.elapsed() >= limit or taken >= _MOST_SAMPLES or self.precise():
                return

    def stays_alone(self, overhead: float) -> bool:
        if self.plan.processes or not self.lab.new_processes:
            return (self.plan.processes or 1) == 1
        return FEWEST_PROCESSES * overhead > self.patience

    def replicated(self) -> None:
        plan, trial = self.plan, self.trial
        while True:
            started = self.elapsed()
            with self.lab.replicate() as (sampler,):
                self.warm(sampler)
                overhead = self.elapsed() - started
                if len(trial.samplers) == 1 and self.stays_alone(overhead):
                    self.rest_in(sampler)
                    trial.finish(sampler)
                    return
                share = self.budget / (plan.processes or 30)
                self.sample_for(sampler, max(share, min(overhead / 2, self.budget / 16)), least=3)
                trial.finish(sampler)
            done, after_next = len(trial.samplers), 2 * self.elapsed() - started
            if plan.processes:
                enough = done >= plan.processes
            elif done < FEWEST_PROCESSES:
                enough = after_next > self.patience
            else:
                enough = after_next > self.budget or self.precise()
            if enough:
                return

    def result(self) -> Result:
        benchmark = self.trial.benchmark()
        notices = self.trial.notices(benchmark)
        summary = benchmark.series[0].summary
        processes = len(self.trial.samplers)
        if self.lab.new_processes and summary and summary.interval_scope != "processes":
            notices.append(
                Notice(
                    "few_processes",
                    f"With {counted(processes, 'process')}, there is no telling how far the next "
                    "process will differ; that is often 10% or more.",
                    "Allow more with --max-time, --iter or --processes.",
                )
            )
        return Result([benchmark], self.trial.environment(), once_each(notices))


def measure_forward(lab: Lab, plan: Plan) -> Result:
    measurement = _Measurement(lab, plan)
    with keeping_partial(measurement.result):
        if plan.iterations is None:
            measurement.replicated()
        else:
            measurement.counted_calls(plan.iterations)
    return measurement.result()
