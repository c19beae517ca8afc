"""A torch.profiler trace. No timing is ever taken in a worker that traces."""

from __future__ import annotations

import os

from torchbench_native.errors import UsageError
from torchbench_native.measure.labs import Lab
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.trial import Trial, once_each
from torchbench_native.models.spec import Config, ModelSpec, Tracing
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.text import storable


def check_tracing(spec: ModelSpec, tracing: Tracing) -> None:
    is_config = isinstance(spec.source, Config)
    if tracing.data is not None and spec.inputs.given:
        raise UsageError("Both a loader and fixed inputs were given.", "Leave one of them out.")
    if is_config and (spec.train or spec.dtype):
        raise UsageError(
            "A config is traced as its test loop runs.", "Leave --train and --dtype out."
        )
    # The folder is made only when there is a trace to put in it.
    existing = os.path.abspath(os.path.expanduser(tracing.folder))
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK | os.X_OK):
        raise UsageError(
            f"Traces cannot be written under {storable(tracing.folder)}.",
            "Name a folder that you may write to, or may create.",
        )


def measure_trace(lab: Lab, plan: Plan) -> Result:
    trial = Trial(lab.specs[0], "trace")
    assert trial.spec.tracing is not None
    steps = trial.spec.tracing.steps
    # One more than the steps, for writing the file.
    lab.meanwhile = lambda: plan.progress(sum(s.progress for s in trial.samplers) / (steps + 1))
    with lab.replicate() as (sampler,):
        trial.join(sampler)
        opened = sampler.opened
        tables = sampler.host.trace(opened.handle)
    settings = opened.environment | opened.settings | {"inputs": tables.metrics.pop("last_batch")}
    settings |= {"called_from": "Python", "batch_size": None}
    benchmark = Benchmark(trial.spec.name, trial.model, [], settings, kind="trace").with_tables(
        tables
    )
    return Result([benchmark], trial.environment(), once_each(opened.notices + tables.notices))
