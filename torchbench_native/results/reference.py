"""Whether the reference workload can take the machine's speed out of separate measurements."""

from collections.abc import Sequence

from torchbench_native.results.model import Benchmark
from torchbench_native.stats.corrected import Corrected, adds_noise
from torchbench_native.stats.intervals import FEWEST_PROCESS_MEDIANS

# It runs on one core, so it says little of a model that waits, or that uses several.
_FEWEST_CORES, _MOST_CORES = 0.8, 1.2


def _corrected(benchmark: Benchmark) -> Corrected:
    assert benchmark.reference is not None
    beside = {run.process: run.samples for run in benchmark.reference.runs}
    pairs = ((run.samples, beside.get(run.process)) for run in benchmark.series[0].runs)
    return Corrected.of([(own, its) for own, its in pairs if own and its])


def corrected(benchmarks: Sequence[Benchmark], cpus: Sequence[object]) -> list[Corrected] | str:
    """One for each benchmark, or else the reason why it does not apply."""
    if any(each.settings.get("device", "cpu") != "cpu" for each in benchmarks):
        return "it says nothing of an accelerator"
    if any(cpu != cpus[0] for cpu in cpus):
        return "the CPUs differ"
    names = [each.reference and each.reference.name for each in benchmarks]
    if None in names:
        return "not every result has its times, as when one is older, very short or from Python"
    if len(set(names)) > 1:
        return "it was built differently for each"
    cores = [each.metrics.get("cores_busy", 1) for each in benchmarks]
    if max(cores) > _MOST_CORES:
        return "it does not follow a model on several threads"
    sides = [_corrected(each) for each in benchmarks]
    if any(len(side.model) < FEWEST_PROCESS_MEDIANS for side in sides):
        return f"it was timed in fewer than {FEWEST_PROCESS_MEDIANS} processes"
    if min(cores) < _FEWEST_CORES or adds_noise(sides):
        return "this model's time does not follow it"
    return sides
