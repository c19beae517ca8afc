"""Warm load time: the same file, loaded again and again in one new process."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

from torchbench_native.measure import load_cautions
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.sampler import Sampler
from torchbench_native.measure.trial import Trial, keeping_partial, once_each
from torchbench_native.models import resources
from torchbench_native.models.spec import ModelSpec
from torchbench_native.results.model import Result, Series
from torchbench_native.stats.patterns import steady_growth

_BLOCK_NS = 0.25e9
_MOST_GROWTH_BYTES = 1 << 30
_SMALLEST_LEAK_BYTES = 16_000


def _has_grown_too_much(sampler: Sampler, file_size: int) -> bool:
    """The allocator alone can hold on to a model or two."""
    first, last = sampler.blocks[0].usage, sampler.blocks[-1].usage
    assert first is not None and last is not None
    room = min(_MOST_GROWTH_BYTES + 2 * file_size, resources.available_bytes() / 2)
    return last.resident_bytes - first.resident_bytes > room


def _explanation(trial: Trial, loads: Series) -> dict[str, Any]:
    found = [findings.metrics for findings in trial.findings]
    metrics: dict[str, Any] = {"page_faults": [each["page_faults"] for each in found]}
    for each in found:
        metrics |= {
            key: value for key, value in each.items() if key not in ("page_faults", "held_bytes")
        }
    growths = [steady_growth(each["held_bytes"]) or 0 for each in found]
    leak = max(growths, default=0)
    metrics["leak_bytes_per_load"] = leak if leak >= _SMALLEST_LEAK_BYTES else None
    if metrics.get("read_limit_ns") and (later := loads.after_first().samples or loads.samples):
        metrics["ratio_to_limit"] = statistics.median(later) / metrics["read_limit_ns"]
    return metrics


def _result(trial: Trial) -> Result:
    benchmark = trial.benchmark()
    benchmark.metrics |= _explanation(trial, benchmark.series[0])
    notices = trial.notices(benchmark) + load_cautions.about_warm_loads(benchmark, trial.spec)
    return Result([benchmark], trial.environment(), once_each(notices))


def measure_load(
    spec: ModelSpec, plan: Plan, on_start: Callable[[], None], pool: WorkerPool | None = None
) -> Result:
    """`on_start` is called once the file has been accepted."""
    assert plan.iterations is not None
    file_size = spec.file.size if spec.file else 0
    with (pool or WorkerPool()).bare(spec, plan.timeout) as worker:
        # A fork would slow the first load, which would have to copy every page that it touches.
        child = worker.spawn(fresh=True)
        trial = Trial(spec, "load")
        done = 0
        with keeping_partial(lambda: _result(trial)):
            while True:
                child.start()
                host = child.host(f"Loading {spec.name}")
                sampler = Sampler(host, worker.tape, host.open_load(spec))
                if not trial.samplers:
                    on_start()
                trial.join(sampler)
                while done < plan.iterations:
                    done += len(sampler.take(plan.iterations - done, budget_ns=_BLOCK_NS))
                    plan.progress(done / plan.iterations)
                    if _has_grown_too_much(sampler, file_size):
                        break
                last = done == plan.iterations
                trial.findings.append(sampler.finish(thorough=last and done > 0))
                if last:
                    return _result(trial)
                child.end()
                child = worker.spawn(fresh=True)
