"""`trace`: a torch.profiler trace. No timing is ever taken in a worker that traces."""

import os
from dataclasses import replace

from torchbench_native import findings, protocol
from torchbench_native.errors import UsageError
from torchbench_native.options import StoppingOptions, TraceOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Sampler
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.sources.mmengine_config import Config
from torchbench_native.spec import ModelSpec, ObserverSpec
from torchbench_native.text import storable
from torchbench_native.traces.events import Events
from torchbench_native.traces.summary import TraceSummary
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder

_TRACER = "torchbench_native.host.observers.trace.observer:Tracer"
_PHASES = {
    protocol.DATA_RANGE: "data",
    protocol.PREPROCESS_RANGE: "preprocess",
    protocol.FORWARD_RANGE: "traced_forward",
    protocol.BACKWARD_RANGE: "traced_backward",
}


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


def _add_summary(benchmark: Benchmark, paths: list[str]) -> list[Notice]:
    """Adds what the files show. The rows are operators, and the ranges give the step's parts."""
    summary = TraceSummary(Events(paths))
    read, steps, workers = (
        summary.benchmark(benchmark.name),
        summary.steps,
        benchmark.settings.get("workers"),
    )
    if not benchmark.series:  # a script times its own parts
        times = {"step": (steps.host_end - steps.host_start).tolist()}
        times |= {phase: summary.durations_of(name) for name, phase in _PHASES.items()}
        times["data"] = [] if workers is None else times["data"]
        benchmark.series = [Series(k, "ns", [Run(0, samples=ns)]) for k, ns in times.items() if ns]
        if workers == 0:
            benchmark.metrics["data_share"] = sum(times["data"]) / sum(times["step"])
    benchmark.layers, benchmark.trace = summary.tables.operators(), read.trace
    benchmark.operators = benchmark.layers[1:]
    benchmark.metrics = read.metrics | benchmark.metrics | {"rows": "operators"}
    if read.trace and "untraced_steps" in benchmark.metrics:
        read.trace.causes = [each for each in read.trace.causes if each.code != "data_wait"]
    findings.add_to(benchmark)
    if benchmark.settings.get("device", "cpu") == "cpu" or steps.has_device:
        return []
    message = "The trace has no kernels, though a device holds tensors."
    return [
        Notice("no_kernels", message, "If the model runs there, set KINETO_LOG_LEVEL=1 to see why.")
    ]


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
    notices = samplers[0].opened.notices + tables.notices
    if paths := tables.metrics["traces"]:
        notices += _add_summary(benchmark, paths)
    benchmark.metrics["traces"] = [*map(storable, paths)]
    return builder.result(samplers, [benchmark], notices)
