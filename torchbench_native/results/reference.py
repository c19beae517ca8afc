"""Corrects separate measurements for the machine's speed, using the reference workload."""

from collections.abc import Sequence

from torchbench_native.results.model import Benchmark
from torchbench_native.stats.corrected import Corrected, adds_noise
from torchbench_native.stats.intervals import FEWEST_PROCESS_MEDIANS

# The reference uses one core, so it cannot track a model that waits or uses several cores.
_FEWEST_CORES, _MOST_CORES = 0.8, 1.2


def _corrected(benchmark: Benchmark) -> Corrected:
    assert benchmark.reference is not None
    beside = {run.process: run.samples for run in benchmark.reference.runs}
    pairs = ((run.samples, beside.get(run.process)) for run in benchmark.series[0].runs)
    return Corrected.of([(own, its) for own, its in pairs if own and its])


def corrected(benchmarks: Sequence[Benchmark], cpus: Sequence[object]) -> list[Corrected] | str:
    """Returns each benchmark's corrected times, or the reason why no correction is possible."""
    if any(each.settings.get("device", "cpu") != "cpu" for each in benchmarks):
        return "it does not reflect an accelerator's speed"
    if any(cpu != cpus[0] for cpu in cpus):
        return "the CPUs differ"
    names = [each.reference and each.reference.name for each in benchmarks]
    if None in names:
        return "it was not timed in every result (older, very short and Python API runs lack it)"
    if len(set(names)) > 1:
        return "it was built differently for each result"
    cores = [each.metrics.get("cores_busy", 1) for each in benchmarks]
    if max(cores) > _MOST_CORES:
        return "it does not track a model that uses several threads"
    sides = [_corrected(each) for each in benchmarks]
    if any(len(side.model) < FEWEST_PROCESS_MEDIANS for side in sides):
        return f"it was timed in fewer than {FEWEST_PROCESS_MEDIANS} processes"
    if min(cores) < _FEWEST_CORES or adds_noise(sides):
        return "this model's time does not correlate with it"
    return sides
