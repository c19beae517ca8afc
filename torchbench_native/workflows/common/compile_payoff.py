"""Computes the break-even point of torch.compile: the calls needed to repay the compile time."""

import math

from torchbench_native import protocol
from torchbench_native.processes.executors.already_open import AlreadyOpen
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.model import Benchmark
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.pairings import rounds_of
from torchbench_native.sampling.rules.time_budget import TimeBudget
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.intervals import ALPHA, Interval
from torchbench_native.stats.paired import typical_ratio
from torchbench_native.stats.ratios import Ratio

_SECONDS, _WARM_UP_CALLS = 2, 2


def over_eager(spec: ModelSpec, sampler: Sampler) -> Ratio:
    """Returns the ratio of compiled to eager time, from interleaved calls of one instance."""
    sides = [sampler.open_beside(protocol.OpenEagerOrCompiled(eager)) for eager in (True, False)]
    for side in sides:
        side.opened.shapes, side.batch = sampler.opened.shapes, sampler.batch
    history = History(AlreadyOpen([spec, spec], sides))
    sample(history, TimeBudget(_SECONDS, None), WarmUp(_WARM_UP_CALLS * sampler.cycle))
    estimate = typical_ratio(rounds_of(history.complete, 0, 1))
    return Ratio(estimate.log, estimate.radius_of_rounds(ALPHA))


def note(
    compiled: Benchmark, ratio: float, interval: Interval | None, others_compile_ns: float = 0
) -> None:
    """Records the break-even metrics. `ratio` is the compiled time over the baseline's time."""
    summary, metrics = compiled.series[0].summary, compiled.metrics
    if summary is None or "compile_ns" not in metrics:
        return
    metrics["compiled_ratio"] = ratio
    metrics["compiled_ratio_interval"] = [*interval] if interval else None
    metrics["pays_off_after"] = None
    if interval and interval[1] < 1:
        saving = summary.p50 * (1 / ratio - 1)
        extra = max(0, metrics["compile_ns"] - others_compile_ns)
        metrics["pays_off_after"] = math.ceil(extra / saving)


def note_against(
    baseline: Benchmark, candidate: Benchmark, ratio: float, interval: Interval | None
) -> None:
    note(candidate, ratio, interval, baseline.metrics.get("compile_ns", 0))
