"""Turns one model's samples, from every process, into its part of a Result."""

import contextlib
import datetime
import itertools
import os
import platform
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from torchbench_native import system
from torchbench_native.errors import BenchmarkError, SameCodeError
from torchbench_native.processes.sampler import Sampler, Samples
from torchbench_native.protocol import ExplainCalls, ObserveLines
from torchbench_native.results import rates
from torchbench_native.results.contents import Environment
from torchbench_native.results.metrics import Metrics, ShapeTimes
from torchbench_native.results.model import Benchmark, Reference, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import LOAD
from torchbench_native.sampling.history import History
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.order import median
from torchbench_native.text import storable
from torchbench_native.workflows.common import inspection, notices, starvation

# Only these are recorded: the rest of the environment may hold secrets.
_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "OMP_PROC_BIND"),
    *("MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_"),
)
OUTPUT_NOTICES = frozenset(("nan_output", "nan_loss", "cached_output"))
_COUNTERS = ("voluntary_switches", "involuntary_switches", "instructions", "cycles")


def machine() -> Environment:
    return {
        "time": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": system.cpu_name() or platform.machine(),
        "cores": len(system.usable_cpus()),
        "cgroup_cpu_quota": system.cpu_quota(),
        "load_average": system.load_average(),
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }


def _usage_metrics(instances: Sequence[Samples], headline: Series) -> Metrics:
    blocks = [b for each in instances for b in each.blocks if b.usage is not None and not b.warmup]
    if not blocks:
        return {}

    def total(field: str) -> Any:
        values = [getattr(block.usage, field) for block in blocks]
        return None if None in values else sum(values)

    calls = sum(block.batch * len(block.columns["elapsed"]) for block in blocks)
    mean, cores = statistics.fmean(headline.samples), total("cpu_ns") / total("wall_ns")
    counters = {f"{name}_per_call": total(name) and total(name) / calls for name in _COUNTERS}
    return {
        "calls_per_second": 1e9 / mean,
        "cores_busy": cores,
        "cpu_ns_per_call": cores * mean,
        "other_cores_busy": max(0.0, total("others_cpu_ns") / total("wall_ns")),
        "sampled_ns": total("wall_ns"),
        **cast(Metrics, counters),
    }


def _page_faults(instances: Sequence[Samples]) -> Metrics:
    """Each call's page faults, unless some calls were too short to count them."""
    by_process = [each.column("page_faults") for each in instances]
    every = [*itertools.chain(*by_process)]
    if not every or min(every) < 0:
        return {}
    counts = [[*map(round, each)] for each in by_process]
    return {"page_faults": counts, "page_faults_per_call": statistics.fmean(every)}


def _by_shape(instances: Sequence[Samples]) -> Iterator[ShapeTimes]:
    """Yields the times for each input shape. Each process cycles through the shapes in order."""
    shapes = instances[0].opened.shapes
    for shape in sorted(set(shapes), key=lambda text: [*map(int, re.findall(r"\d+", text))]):
        turns = [turn for turn, own in enumerate(shapes) if own == shape]
        firsts, later = [], []
        for each in instances:
            warmup, samples = each.column(warmup=True), each.column()
            firsts += (warmup + samples)[turns[0] : turns[0] + 1]
            for turn in turns:
                later += samples[(turn - len(warmup)) % each.cycle :: each.cycle]
        first, typical = (median(times) if times else None for times in (firsts, later))
        yield {"inputs": shape, "first_ns": first, "p50_ns": typical, "n": len(later)}


class BenchmarkBuilder:
    """Builds one model's Benchmark from its samples.

    Create it before measuring, because it checks the model's file and records the machine's state.
    """

    def __init__(self, spec: ModelSpec, new_processes: bool = True) -> None:
        self.spec, self._new_processes = spec, new_processes
        self._machine, self._model = machine(), inspection.inspect(spec)
        self._explained: Metrics = {}

    def explain(self, sampler: Sampler, limits: bool) -> None:
        """Collects explanatory metrics. Call it after sampling, while the model is still open."""
        on_device = limits and self.spec.workload.calls_model and any(sampler.column("device"))
        if sampler.blocks and (self.spec.workload.explains or on_device):
            self._explained = sampler.ask(ExplainCalls(limits))

    def sample_lines(self, sampler: Sampler, seconds: float) -> None:
        self._explained |= sampler.ask(ObserveLines(seconds))

    def _series(self, instances: Sequence[Samples], phase: str, column: str) -> Series:
        runs = [
            Run(index, each.column(column, warmup=True), each.column(column), each.blocks[-1].batch)
            for index, each in enumerate(instances)
            if each.blocks
        ]
        # Instances within one process do not show the variation between processes, so they count as
        # one run.
        if not self._new_processes and runs[1:]:
            samples = [sample for run in runs for sample in run.samples]
            runs = [Run(0, runs[0].warmup, samples, min(run.batch for run in runs))]
        if column == "device":  # drop the calls made before the device was detected
            for run in runs:
                run.warmup, run.samples = [*filter(None, run.warmup)], [*filter(None, run.samples)]
        return Series(phase, "ns", runs)

    def without_samples(self, instances: Sequence[Samples]) -> Benchmark:
        spec = self.spec
        workload, observer = spec.workload.name, spec.observer.name if spec.observer else None
        benchmark = Benchmark(spec.name, self._model, [], workload=workload, observer=observer)
        if first := next(iter(instances), None):
            benchmark.settings = {**first.opened.environment, **first.opened.settings}
            benchmark.settings |= first.findings.settings if first.findings else {}
        return benchmark

    def benchmark(self, instances: Sequence[Samples]) -> Benchmark:
        workload, columns = self.spec.workload, {self.spec.workload.headline: "elapsed"}
        columns |= {part: part for each in instances for part in each.parts}
        if workload is LOAD:
            columns["destroy"] = "release"
        if any(any(each.column("device")) for each in instances):
            columns |= {f"{workload.headline}_{side}": side for side in ("host", "device")}
        benchmark = self.without_samples(instances)
        benchmark.series = [self._series(instances, *pair) for pair in columns.items()]
        benchmark.metrics = metrics = _usage_metrics(instances, benchmark.series[0])
        if workload.calls_model:
            metrics.update(_page_faults(instances))
            if starvation.cores_taken_from(instances):
                metrics["threads_starved"] = True
        if first := next(iter(instances), None):
            metrics.update(first.findings.metrics if first.findings else {})
            metrics["clock_ns"] = first.opened.clock_ns
            if len(set(first.opened.shapes)) > 1:
                metrics["shapes"] = list(_by_shape(instances))
        metrics.update(self._explained)
        codes = {n.code for each in instances if each.findings for n in each.findings.notices}
        benchmark.output_notices = sorted(codes & OUTPUT_NOTICES)
        rates.add_to(benchmark)
        return benchmark

    def notices(
        self, instances: Sequence[Samples], benchmark: Benchmark, paired: bool = False
    ) -> list[Notice]:
        found = [notice for each in instances[:1] for notice in each.opened.notices]
        found += [notice for each in instances if each.findings for notice in each.findings.notices]
        if benchmark.series:
            found += notices.about_the_machine(benchmark, self._machine, self.spec)
            if 2 * sum(not each.settled for each in instances) > len(instances):
                found += notices.unsettled(benchmark)
            found += notices.about_the_data(benchmark)
            if self.spec.workload.calls_model:
                found += notices.about_the_samples(benchmark, paired)
                found += [] if paired else notices.about_page_faults(benchmark)
        if any(each.code == "busy_machine" for each in found):  # which explains these
            found = [each for each in found if each.code not in ("two_modes", "unsettled")]
        return found

    def result(
        self, instances: Sequence[Samples], benchmarks: list[Benchmark], found: Sequence[Notice]
    ) -> Result:
        torch = instances[0].opened.environment if instances else {}
        return Result(benchmarks, {**torch, **self._machine}, once_each(found))


def reference_of(history: History, model: int) -> Reference | None:
    """The reference workload's times beside one model's samples, or None if it was not timed."""
    firsts = [each.reference[0].readings for each in history.replicates if each.reference]
    if not firsts:
        return None
    # A process in which the model's threads were starved may have chosen other threads for it.
    found = Reference(firsts[0].name, [], threads=statistics.mode(each.threads for each in firsts))
    for index, replicate in enumerate(history.replicates):
        sampler, run, after = replicate.samplers[model], Run(index), list[int]()
        counts = [0 if each.warmup else len(each.columns["elapsed"]) for each in sampler.blocks]
        samples_before = [0, *itertools.accumulate(counts)]
        for timed in replicate.reference:
            count = samples_before[timed.blocks[sampler]]
            if count and timed.readings.threads == found.threads:
                run.samples += map(round, timed.readings.nanoseconds)
                after += [count] * len(timed.readings.nanoseconds)
        if after:
            found.runs.append(run)
            found.after.append(after)
    return found


def once_each(notices: Sequence[Notice]) -> list[Notice]:
    cleaned = (Notice(each.code, storable(each.message), storable(each.advice)) for each in notices)
    return list(dict.fromkeys(cleaned))


def joined(results: Sequence[Result]) -> Result:
    """Joins the parts of one measurement. Their benchmarks must all have different names."""
    benchmarks = [each for result in results for each in result.benchmarks]
    notices = once_each([each for result in results for each in result.notices])
    comparisons = [each for result in results for each in result.comparisons]
    return Result(benchmarks, results[0].environment, notices, comparisons)


@contextlib.contextmanager
def keeping_partial(build: Callable[[], Result]) -> Iterator[None]:
    """Context manager that attaches the finished samples to an escaping error, as its `result`."""
    try:
        yield
    except SameCodeError:
        raise  # the samples measured the wrong revision's code
    except (BenchmarkError, KeyboardInterrupt) as error:
        result = build()
        runs = [run for each in result.benchmarks for s in each.series for run in s.runs]
        if any(run.samples for run in runs):
            for benchmark in result.benchmarks:
                is_ours = isinstance(error, BenchmarkError)  # an interrupt holds a signal's number
                benchmark.error = storable(str(error)) if is_ours else "Interrupted."
            error.result = result  # type: ignore[union-attr]
        raise
