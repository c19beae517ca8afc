"""Detects a model whose threads compete with other work for the cores.

Each operator waits for its slowest thread, so one descheduled thread stalls a whole call. The time
then depends on the scheduler and on the number of operators, and hardly on their work: a model of
15 ms took 430 ms, and so did one with nearly twice the arithmetic.
"""

from collections.abc import Sequence

from torchbench_native import system
from torchbench_native.processes.sampler import Samples

_MISSING_CORES = 0.3  # by how much the threads and the other work must exceed the cores
_HELPERS_SHARE = 0.25  # of the CPU time; with less, the model hardly uses its thread pool
_SHORTEST_NS = 0.3e9  # the kernel counts other processes' time in ticks of 10 ms


def cores_taken_from(instances: Sequence[Samples]) -> float | None:
    """The cores that other work used, if that starved the threads of this model's instances."""
    usages = [b.usage for each in instances for b in each.blocks if b.usage and not b.warmup]
    if (wall := sum(each.wall_ns for each in usages)) < _SHORTEST_NS:
        return None
    settings = instances[0].opened.settings
    if (threads := settings.get("threads", 1)) == 1 or settings.get("device", "cpu") != "cpu":
        return None
    if settings.get("workers") or "ranks" in settings:
        return None  # those processes would be mistaken for other work
    helpers, every = sum(e.helpers_cpu_ns for e in usages), sum(e.cpu_ns for e in usages)
    taken, cores = sum(each.others_cpu_ns for each in usages) / wall, len(system.usable_cpus())
    is_short = min(threads, cores) + taken > cores + _MISSING_CORES
    return taken if is_short and helpers > _HELPERS_SHARE * every else None
