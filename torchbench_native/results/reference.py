"""Corrects separate measurements for the machine's speed, using the reference workload."""

import math
from collections.abc import Sequence
from statistics import fmean

from torchbench_native.results.model import Benchmark
from torchbench_native.stats.corrected import Corrected, adds_noise, paired
from torchbench_native.stats.intervals import FEWEST_PROCESS_MEDIANS

_FEWEST_CORES = 0.8  # the reference cannot follow a model that waits
_MOST_CORES_OF_ONE_THREAD = 1.2


def _corrected(benchmark: Benchmark) -> Corrected:
    reference = benchmark.reference
    assert reference is not None
    samples = {run.process: run.samples for run in benchmark.series[0].runs}
    processes = []
    for index, run in enumerate(reference.runs):
        own = samples.get(run.process, [])
        # Without positions, all of a process's samples make one pair.
        after = reference.after[index] if reference.after else [len(own)] * len(run.samples)
        processes.append(paired(own, run.samples, after))
    return Corrected.of(processes, reference.threads > 1)


def corrected(benchmarks: Sequence[Benchmark], cpus: Sequence[object]) -> list[Corrected] | str:
    """Returns each benchmark's corrected times, or the reason why no correction is possible."""
    if any(each.settings.get("device", "cpu") != "cpu" for each in benchmarks):
        return "it does not reflect an accelerator's speed"
    if any(each.metrics.get("threads_starved") for each in benchmarks):
        return "other work starved the model's threads"
    if any(cpu != cpus[0] for cpu in cpus):
        return "the CPUs differ"
    names = [
        each.reference and (each.reference.name, each.reference.threads) for each in benchmarks
    ]
    if None in names:
        return "it was not timed in every result (very short runs and data loaders lack it)"
    if len(set(names)) > 1:
        return "its version, compiler or thread count differs between the results"
    on_one_thread = (e for e in benchmarks if e.reference and e.reference.threads == 1)
    if any(each.metrics.get("cores_busy", 1) > _MOST_CORES_OF_ONE_THREAD for each in on_one_thread):
        return "it ran on one thread, and the model on several"
    sides = [_corrected(each) for each in benchmarks]
    if any(len(side.model) < FEWEST_PROCESS_MEDIANS for side in sides):
        return f"it was timed fewer than {FEWEST_PROCESS_MEDIANS} times"
    waits = any(each.metrics.get("cores_busy", 1) < _FEWEST_CORES for each in benchmarks)
    if waits or adds_noise(sides):
        return "this model's time does not correlate with it"
    return sides


def add_relative_cost(benchmark: Benchmark) -> None:
    """Adds the model's time as a multiple of the reference workload's, where that is meaningful."""
    if not isinstance(sides := corrected([benchmark], [None]), str):
        benchmark.metrics["relative_cost"] = math.exp(fmean(sides[0].logs()))
