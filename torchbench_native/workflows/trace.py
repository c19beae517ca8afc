"""`trace`: a torch.profiler trace. No timing is ever taken in a worker that traces."""

import os
from dataclasses import replace

from torchbench_native import protocol
from torchbench_native.errors import UsageError
from torchbench_native.options import StoppingOptions, TraceOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.model import Result
from torchbench_native.sources.mmengine_config import Config
from torchbench_native.spec import ModelSpec, ObserverSpec
from torchbench_native.text import storable
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder

_TRACER = "torchbench_native.host.observers.trace.observer:Tracer"


def _check(spec: ModelSpec, tracing: TraceOptions) -> None:
    if spec.runtime.has_own_profiler:
        cause = f"torch.profiler sees nothing inside {spec.name}, which torch does not run."
        raise UsageError(cause, "Use `profile`, which asks the runtime's own profiler.")
    if spec.source.runs_itself and tracing.data is not None:
        raise UsageError("A command loads its own data.", "Leave --data out.")
    is_config = isinstance(spec.source, Config)
    if tracing.data is not None and (spec.work.inputs.given or spec.work.data):
        raise UsageError("Both a loader and fixed inputs were given.", "Leave one of them out.")
    if is_config and (spec.work.train or spec.runtime_options.dtype):
        cause = "An mmengine config is traced with the settings of its test loop."
        raise UsageError(cause, "Leave --train and --dtype out.")
    # The folder is made only when there is a trace to put in it.
    existing = os.path.abspath(os.path.expanduser(tracing.log_dir))
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK | os.X_OK):
        cause = f"Traces cannot be written under {storable(tracing.log_dir)}."
        raise UsageError(cause, "Name a folder that you may write to, or may create.")


def trace(
    spec: ModelSpec, tracing: TraceOptions, options: StoppingOptions, pool: WorkerPool | None = None
) -> Result:
    _check(spec, tracing)
    samplers: list[Sampler] = []

    def show_progress() -> None:
        if options.progress:  # one more than the steps, for writing the file
            options.progress(sum(each.progress for each in samplers) / (tracing.steps + 1), "")

    if spec.source.runs_itself:  # it may change its working folder
        tracing = replace(tracing, log_dir=os.path.abspath(os.path.expanduser(tracing.log_dir)))
    spec = spec.changed(observer=ObserverSpec("trace", _TRACER, trace=tracing))
    with executor_for([spec], options, pool) as executor:
        builder, executor.meanwhile = BenchmarkBuilder(spec), show_progress
        with executor.replicate() as samplers:
            tables = samplers[0].ask(protocol.RunTrace())
            samplers[0].finish(first=False)
    benchmark = builder.without_samples(samplers).with_tables(tables)
    assert samplers[0].findings is not None
    benchmark.metrics = samplers[0].findings.metrics | benchmark.metrics
    return builder.result(samplers, [benchmark], samplers[0].opened.notices + tables.notices)
