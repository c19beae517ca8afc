"""Extra calls that measure a sample's memory and arithmetic, for generation and training."""

from collections.abc import Callable

from torchbench_native.host.counting.memory import gauge_for, tensor_bytes
from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.workloads.interface import Implementation
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.results.metrics import Metrics


def representative_turns(model: OpenedModel) -> list[Arguments]:
    """Returns up to four inputs, spread evenly over their sizes, because counting is slow."""
    turns = sorted(model.feed.turns, key=tensor_bytes)
    return turns if len(turns) <= 4 else [turns[len(turns) * e // 8] for e in (1, 3, 5, 7)]


def memory_and_work(
    workload: Implementation, count_work: Callable[[], Metrics], limits: bool
) -> Metrics:
    """Measures peak memory on the largest input. `limits` adds the work and machine limits."""
    model = workload.model
    model.inputs.feed_copy_of(max(model.feed.turns, key=tensor_bytes))
    with workload.conditions():
        with gauge_for(model.feed.device) as gauge:
            found = workload.footprint(gauge).as_metrics() if gauge else {}
        work = count_work() if limits else {}
    if work:
        found |= work | {"limits": workload.machine_limits().stored()}
    return found
