"""Gathers one model's samples, from every process, into its part of a Result."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torchbench_native.errors import BenchmarkError
from torchbench_native.measure import cautions, environment
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.sampler import Findings, Sampler, Usage
from torchbench_native.measure.warmup import calls_until_steady, warm_up, warm_up_exactly
from torchbench_native.models import inspection
from torchbench_native.models.spec import ModelSpec
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.text import storable


class Trial:
    def __init__(self, spec: ModelSpec, phase: str, new_processes: bool = True) -> None:
        self.spec, self.phase, self.new_processes = spec, phase, new_processes
        self.machine = environment.machine()
        self.model = inspection.inspect(spec, into_page_cache=phase == "load")
        self.samplers: list[Sampler] = []
        self.findings: list[Findings] = []
        self.settled: list[bool] = []
        self.quickest_settling = math.inf  # in seconds, from the end of the first call
        self._enough_warmup: int | None = None

    def join(self, sampler: Sampler) -> bool:
        """Returns whether the sampler is new, and so still has to warm up."""
        new = sampler not in self.samplers[-1:]
        self.samplers += [sampler] * new
        return new

    def warm(
        self, sampler: Sampler, plan: Plan, seconds: Callable[[], float], limit: float
    ) -> None:
        may_batch = plan.iterations is None and self.phase == "forward"
        calls = self._enough_warmup if plan.warmup is None else plan.warmup
        if calls is not None:
            warm_up_exactly(sampler, calls, may_batch)
            self.settled += [True] * (plan.warmup is None)
            return
        sampler.take(int(not sampler.blocks), warmup=True)
        began = seconds()
        self.settled.append(warm_up(sampler, seconds, limit, may_batch))
        if self.settled[-1]:
            self.quickest_settling = min(self.quickest_settling, seconds() - began)
        self._enough_warmup = calls_until_steady(sampler) if self.settled[-1] else None

    def finish(self, sampler: Sampler) -> None:
        self.findings.append(sampler.finish(thorough=self.phase == "forward" and not self.findings))

    def series(self, phase: str, column: str = "elapsed") -> Series:
        runs = [
            Run(index, each.column(column, warmup=True), each.column(column), each.blocks[-1].batch)
            for index, each in enumerate(self.samplers)
            if each.blocks
        ]
        if not self.new_processes and runs[1:]:  # instances in one process say nothing of the next
            samples = [sample for run in runs for sample in run.samples]
            runs = [Run(0, runs[0].warmup, samples, min(run.batch for run in runs))]
        for run in runs if column == "device" else ():  # without calls from before it was seen
            run.warmup, run.samples = ([*filter(None, ns)] for ns in (run.warmup, run.samples))
        return Series(phase, "ns", runs)

    def _usages(self) -> list[tuple[Usage, int]]:
        """Of each measured block, with its number of calls."""
        return [
            (block.usage, block.batch * len(block.columns["elapsed"]))
            for sampler in self.samplers
            for block in sampler.blocks
            if block.usage is not None and not block.warmup
        ]

    def _metrics(self, headline: Series) -> dict[str, Any]:
        usages, samples = self._usages(), headline.samples
        if not usages:
            return {}

        def total(field: str) -> Any:
            values = [getattr(usage, field) for usage, _ in usages]
            return None if None in values else sum(values)

        calls, mean = sum(count for _, count in usages), statistics.fmean(samples)
        cores = total("cpu_ns") / total("wall_ns")
        metrics = {
            "calls_per_second": 1e9 / mean,
            "cores_busy": cores,
            "cpu_ns_per_call": cores * mean,
            "other_cores_busy": max(0.0, total("others_cpu_ns") / total("wall_ns")),
            "sampled_ns": total("wall_ns"),
        }
        for field in ("voluntary_switches", "involuntary_switches", "instructions", "cycles"):
            metrics[f"{field}_per_call"] = total(field) and total(field) / calls
        return metrics

    def _shapes(self) -> list[dict[str, Any]]:
        """Calls take the shapes in turn, from a process's first call on."""
        rows = []
        for turn, inputs in enumerate(self.samplers[0].opened.shapes):
            firsts, later = [], []
            for sampler in self.samplers:
                warmup = sampler.column(warmup=True)
                firsts += (warmup + sampler.column())[turn : turn + 1]
                later += sampler.column()[(turn - len(warmup)) % sampler.cycle :: sampler.cycle]
            first, median = (statistics.median(each) if each else None for each in (firsts, later))
            rows.append({"inputs": inputs, "first_ns": first, "p50_ns": median, "n": len(later)})
        return rows

    def benchmark(self) -> Benchmark:
        series = [self.series(self.phase)]
        if self.phase == "load":
            series.append(self.series("destroy", "release"))
        if any(any(sampler.column("device")) for sampler in self.samplers):
            series += [self.series(f"{self.phase}_{side}", side) for side in ("host", "device")]
        metrics = self._metrics(series[0])
        if self.phase == "forward":
            for findings in self.findings[:1]:
                metrics |= findings.metrics
        settings: dict[str, Any] = {}
        for first in self.samplers[:1]:
            settings = {**first.opened.environment, **first.opened.settings}
            settings |= self.findings[0].settings if self.findings else {}
            metrics["clock_ns"] = first.opened.clock_ns
            if first.cycle > 1:
                metrics["shapes"] = self._shapes()
        return Benchmark(self.spec.name, self.model, series, settings, metrics)

    def notices(self, benchmark: Benchmark, paired: bool = False) -> list[Notice]:
        found = [notice for sampler in self.samplers[:1] for notice in sampler.opened.notices]
        found += [notice for findings in self.findings for notice in findings.notices]
        found += cautions.about_the_machine(benchmark, self.machine)
        if self.settled.count(False) * 2 > len(self.settled):
            found.append(cautions.unsettled(benchmark))
        if self.phase == "forward":
            found += cautions.about_the_samples(benchmark, paired)
        return found

    def environment(self) -> dict[str, Any]:
        return {**(self.samplers[0].opened.environment if self.samplers else {}), **self.machine}


def once_each(notices: Sequence[Notice]) -> list[Notice]:
    cleaned = (Notice(each.code, storable(each.message), storable(each.advice)) for each in notices)
    return list(dict.fromkeys(cleaned))


@contextlib.contextmanager
def keeping_partial(build: Callable[[], Result]) -> Iterator[None]:
    """Hands the samples that were finished to whoever catches the error, as its `result`."""
    try:
        yield
    except (BenchmarkError, KeyboardInterrupt) as error:
        result = build()
        runs = [run for each in result.benchmarks for s in each.series for run in s.runs]
        if any(run.samples for run in runs):
            for benchmark in result.benchmarks:
                benchmark.error = storable(str(error)) or "Interrupted."
            error.result = result  # type: ignore[union-attr]
        raise
