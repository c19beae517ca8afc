"""Every metric, declared once with its type, label, unit and meaning.

The reports' labels, the reference manual and the JSON Schema all follow from these declarations.
A result holds its metrics in a plain dictionary, in which any key may be absent.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args

from torchbench_native.stats.order import median
from torchbench_native.text import duration, figure, scaled, size

COMPONENT_SERIES, DENOISING_SERIES = "component_", "denoising_step"  # of a diffusers pipeline


class Unit(NamedTuple):
    """The unit that a metric is stored in, and how to write a value for a reader."""

    name: str
    write: Callable[[Any], str]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 or value == int(value) else figure(value, 3)


TIME = Unit("ns", duration)
BYTES = Unit("bytes", size)
COUNT = Unit("", _number)
SHARE = Unit("of 1", lambda share: f"{share:.1%}")
RATIO = Unit("", lambda ratio: f"{figure(ratio, 3)}x")
FLOPS = Unit("FLOPs", lambda count: scaled(count, "FLOPs"))
MEGAHERTZ = Unit("MHz", lambda clock: f"{clock:,.0f} MHz")
TEXT = Unit("", str)


def per_second(things: str) -> Unit:
    return Unit(f"{things}/s", lambda rate: f"{_number(rate)} {things}/s")


class Metric(NamedTuple):
    """How a metric is shown. For a list or a dictionary, the unit is that of its values."""

    label: str
    unit: Unit
    meaning: str = ""
    # If True, every output gives it a row. Otherwise it appears only where a view places it.
    listed: bool = False
    # A function of a Benchmark that derives it, or gives None where it does not apply.
    derive: Callable[[Any], object] | None = None


class ShapeTimes(TypedDict):
    """The calls on one of a range of input shapes."""

    inputs: Annotated[str, Metric("inputs", TEXT)]
    first_ns: Annotated[float | None, Metric("first call", TIME)]
    p50_ns: Annotated[float | None, Metric("median", TIME)]
    n: Annotated[int, Metric("samples", COUNT)]


class _Source(TypedDict, total=False):
    """The optional key of a place."""

    source: Annotated[str, Metric("source", TEXT)]


class CodePlace(_Source):
    """Where torch.compile broke its graph or recompiled, and why."""

    file: Annotated[str, Metric("file", TEXT)]
    line: Annotated[int, Metric("line", TEXT)]
    reason: Annotated[str, Metric("reason", TEXT)]


class CodeLine(TypedDict, total=False):
    """A line of the user's code. Shares are of a step, and include the library code it calls."""

    file: Annotated[str, Metric("file", TEXT)]
    line: Annotated[int, Metric("line", TEXT)]
    function: Annotated[str, Metric("function", TEXT)]
    source: Annotated[str, Metric("source", TEXT)]
    part: Annotated[str, Metric("part", TEXT)]
    share: Annotated[float, Metric("share", SHARE)]
    in_worker: Annotated[bool, Metric("in a loader's worker", TEXT)]
    host_share: Annotated[float, Metric("outside torch's Python code", SHARE)]
    operators: Annotated[int, Metric("operators per step", COUNT)]
    repeats: Annotated[int, Metric("most repeats of one operator", COUNT)]
    operator_share: Annotated[float, Metric("in operators", SHARE)]
    backward_share: Annotated[float, Metric("in their backward pass", SHARE)]
    attention_share: Annotated[float, Metric("in attention by hand", SHARE)]
    share_of_page_faults: Annotated[float, Metric("share of the page faults", SHARE)]
    waits_for_device: Annotated[bool, Metric("waits for the device", TEXT)]


class Occasion(TypedDict):
    """Something that a script's loop does only now and then."""

    activity: Annotated[str, Metric("activity", TEXT)]
    every: Annotated[float, Metric("steps between", COUNT)]
    ns: Annotated[float, Metric("time added", TIME)]
    share: Annotated[float, Metric("share of the loop", SHARE)]


class MachineLimits(TypedDict):
    """The highest rates that matrix products and memory accesses reached on this machine."""

    flops_per_second: Annotated[
        float, Metric("peak compute", Unit("FLOP/s", lambda rate: scaled(rate, "FLOP/s")))
    ]
    bytes_per_second: Annotated[
        float, Metric("memory bandwidth", Unit("bytes/s", lambda rate: f"{size(rate)}/s"))
    ]
    dtype: Annotated[str, Metric("dtype", TEXT, "of the matrix products")]


class _WholeProcess(TypedDict, total=False):
    """The optional key of a real run."""

    process_bytes: Annotated[int, Metric("whole process", BYTES)]


class RealRun(_WholeProcess):
    """A run that `memory` made to confirm its prediction."""

    batch_size: Annotated[int | None, Metric("batch size", COUNT)]
    seq_len: Annotated[int | None, Metric("sequence length", COUNT)]
    predicted_bytes: Annotated[int, Metric("predicted", BYTES)]
    peak_bytes: Annotated[int | None, Metric("measured", BYTES, "null if it ran out of memory")]


def _graph_gain(benchmark: Any) -> float | None:
    """Returns the possible speed-up from a CUDA graph.

    A graph removes the device's idle time between kernels, but not the final synchronisation.
    """
    between, own = benchmark.phase("forward_device"), benchmark.metrics.get("kernel_ns")
    if not (own and between and between.samples):
        return None
    latency = benchmark.headline.summary.p50
    idle = max(0.0, min(latency, between.summary.p50) - own)
    return float(latency / (latency - idle))


def _component_times(benchmark: Any) -> dict[str, float] | None:
    own = (e for e in benchmark.series if e.phase.startswith(COMPONENT_SERIES) and e.samples)
    return {e.phase.removeprefix(COMPONENT_SERIES): e.summary.p50 for e in own} or None


def _step_times(benchmark: Any) -> list[float] | None:
    """The median time of each denoising step, over the calls."""
    steps, calls = benchmark.phase(DENOISING_SERIES), len(benchmark.series[0].samples)
    if not (steps and calls and steps.samples) or len(steps.samples) % calls:
        return None
    count = len(steps.samples) // calls
    return [median(steps.samples[index::count]) for index in range(count)]


def _real_time_factor(benchmark: Any) -> float | None:
    sound, summary = benchmark.metrics.get("sound_ns"), benchmark.series[0].summary
    return summary.mean / sound if sound and summary else None


# fmt: off
class CallMetrics(TypedDict, total=False):
    """Metrics of any timed calls."""

    calls_per_second: Annotated[float, Metric(
        "throughput", per_second("calls"), "1 divided by the mean time of a call")]
    cores_busy: Annotated[float, Metric(
        "cores in use", COUNT, "the process's CPU time divided by the wall time")]
    cpu_ns_per_call: Annotated[float, Metric("CPU time per call", TIME, "summed over all threads")]
    other_cores_busy: Annotated[float, Metric(
        "cores used by other processes", COUNT, "while the samples were taken")]
    sampled_ns: Annotated[float, Metric("time spent sampling", TIME, "without the warm-up")]
    voluntary_switches_per_call: Annotated[float, Metric(
        "voluntary context switches per call", COUNT, "a thread waited for something")]
    involuntary_switches_per_call: Annotated[float, Metric(
        "involuntary context switches per call", COUNT, "a thread was preempted")]
    page_faults: Annotated[list[list[int]], Metric(
        "page faults", COUNT, "a list for each process, with a count for each sample")]
    page_faults_per_call: Annotated[float, Metric(
        "page faults per call", COUNT, "the mean; not counted for calls under 50 us")]
    threads_starved: Annotated[bool, Metric(
        "threads starved", TEXT, "other work took the cores that the model's threads needed")]
    relative_cost: Annotated[float, Metric(
        "relative cost", Unit("", lambda cost: figure(cost, 3)),
        "time / a reference workload's; steadier between runs", listed=True)]
    instructions_per_call: Annotated[float | None, Metric(
        "instructions per call", COUNT, "from a hardware counter", listed=True)]
    cycles_per_call: Annotated[float | None, Metric(
        "cycles per call", COUNT, "from a hardware counter", listed=True)]
    clock_ns: Annotated[int, Metric("clock overhead", TIME, "the cost of reading the clock once")]
    shapes: Annotated[list[ShapeTimes], Metric(
        "input shape", TEXT, "the times for each shape, where the inputs vary")]
    preprocess_ns: Annotated[float, Metric(
        "preprocessing", TIME, "per batch; not part of the timed call", listed=True)]
    sound_ns: Annotated[float, Metric("sound", TIME, "the mean length of the sound in one call")]
    real_time_factor: Annotated[float, Metric(
        "real-time factor", Unit("", lambda factor: figure(factor, 3)),
        "time / the sound's length; under 1 keeps up", listed=True, derive=_real_time_factor)]
    component_ns: Annotated[dict[str, float], Metric(
        "component", TIME, "median per call", listed=True, derive=_component_times)]
    denoising_step_ns: Annotated[list[float], Metric(
        "each denoising step", TIME, "medians, in order", derive=_step_times)]
    output: Annotated[str, Metric("output", TEXT, "the model's output, with --print-output")]
    code_sha256: Annotated[str, Metric(
        "SHA-256 of the code", TEXT, "over the tracked modules that a git revision imported")]
    peak_bytes: Annotated[float | None, Metric(
        "peak memory", BYTES, "of the tensors; for a load or a cold start, the rise in resident "
        "memory; for a script, its main process's resident memory")]
    max_rate: Annotated[float | None, Metric(
        "highest request rate", per_second("requests"), "that was confirmed to meet --within")]


class DeviceMetrics(TypedDict, total=False):
    """Metrics of calls on an accelerator."""

    peak_device_bytes: Annotated[int, Metric(
        "peak device memory", BYTES, "excluding weights and inputs")]
    allocated_device_bytes: Annotated[int, Metric(
        "allocated device memory", BYTES, "at the peak, including weights and inputs")]
    reserved_device_bytes: Annotated[int, Metric(
        "reserved device memory", BYTES, "held by torch's caching allocator")]
    driver_device_bytes: Annotated[int, Metric(
        "device memory in use", BYTES, "by all processes, as the driver reports it")]
    kernel_ns: Annotated[float, Metric(
        "kernel time", TIME, "per call, without the device's waits for the host")]
    kernel_method: Annotated[Literal["held stream", "profiler"], Metric(
        "kernel time method", TEXT, "how the kernel time was measured")]
    graph_gain: Annotated[float, Metric(
        "possible speed-up from a CUDA graph", RATIO, "if the device never waited for the host",
        derive=_graph_gain)]
    pipelined_calls_per_second: Annotated[float, Metric(
        "pipelined throughput", per_second("calls"), "with no synchronisation between calls")]
    sm_clock_mhz: Annotated[float, Metric("SM clock", MEGAHERTZ, "the median while sampling")]
    lowest_sm_clock_mhz: Annotated[int, Metric("lowest SM clock", MEGAHERTZ, "while sampling")]


class CompileMetrics(TypedDict, total=False):
    """Metrics of torch.compile."""

    compile_ns: Annotated[float, Metric("compile time", TIME, "in the first process")]
    compile_cached: Annotated[bool, Metric(
        "compile cache hit", TEXT, "whether kernels were found in torch's cache on disk")]
    compiled_graphs: Annotated[int, Metric("compiled graphs", COUNT, "including recompiles")]
    graph_breaks: Annotated[list[CodePlace], Metric("graph break", TEXT, "where each one is")]
    recompiles: Annotated[list[CodePlace], Metric("recompile", TEXT, "what caused each one")]
    compiled_ratio: Annotated[float, Metric(
        "compiled time ratio", RATIO, "a call's time divided by the baseline's, or by eager's")]
    compiled_ratio_interval: Annotated[list[float] | None, Metric(
        "compiled time ratio, 95% CI", RATIO, "its confidence interval")]
    pays_off_after: Annotated[int | None, Metric(
        "calls to recover the compile time", COUNT, "null without a measurable speed-up")]


class LoadMetrics(TypedDict, total=False):
    """Metrics of loads and cold starts."""

    read_limit_ns: Annotated[float, Metric(
        "plain file read", TIME, "the time to only read the file, which no load can beat")]
    ratio_to_limit: Annotated[float, Metric(
        "load time over a plain read", RATIO, "the median load divided by that time")]
    reading_share: Annotated[float | None, Metric(
        "share spent reading", SHARE, "the part of a load that reads the file")]
    bytes_read: Annotated[int | None, Metric("data read", BYTES, "by one load")]
    retained_bytes: Annotated[int | None, Metric(
        "retained memory", BYTES, "what the loaded model holds")]
    retained_device_bytes: Annotated[int, Metric(
        "retained device memory", BYTES, "what the loaded model holds on the device")]
    leak_bytes_per_load: Annotated[float | None, Metric(
        "memory growth per load", BYTES, "after the model is freed")]
    still_cached: Annotated[list[float | None], Metric(
        "share still in the page cache", SHARE, "of the file, before each cold start")]


class LayerMetrics(TypedDict, total=False):
    """Metrics of counts, profiles and traces."""

    rows: Annotated[Literal["modules", "operators"], Metric(
        "rows", TEXT, "what the rows of `layers` are")]
    view: Annotated[dict[str, Any], Metric(
        "layer filter", TEXT, "the arguments that selected the layers")]
    between_operators_ns: Annotated[float | None, Metric(
        "time between operators", TIME, "per call, in Python and the dispatcher")]
    limits: Annotated[MachineLimits, Metric("machine limits", TEXT, "measured after the samples")]
    overhead: Annotated[float, Metric(
        "profiling overhead", SHARE, "how much longer a profiled call took")]
    overhead_interval: Annotated[list[float] | None, Metric(
        "profiling overhead, 95% CI", SHARE, "its confidence interval")]
    traces: Annotated[list[str], Metric("trace files", TEXT, "the paths that were written")]
    data_share: Annotated[float, Metric(
        "share spent waiting for data", SHARE, "of a step, in the steady state")]
    untraced_steps: Annotated[int, Metric(
        "untraced steps", COUNT, "the extra steps on which a trace measured that share")]


class TraceMetrics(TypedDict, total=False):
    """Metrics of a torch.profiler trace."""

    device_span_ns: Annotated[float, Metric(
        "device span", TIME, "from the device's first event to its last, over the whole file")]
    device_busy_ns: Annotated[float, Metric(
        "device busy", TIME, "the union of kernels, copies and memsets, over the whole file")]
    exposed_communication_ns: Annotated[float, Metric(
        "exposed communication", TIME, "collectives outside other kernels, over the whole file")]
    earlier_work_ns: Annotated[float, Metric(
        "work outside the steps", TIME, "device time that no recorded step launched")]
    share_in_modules: Annotated[float, Metric(
        "share given to modules", SHARE, "of the device's time, or of the host's without one")]
    transfer_ns: Annotated[float, Metric(
        "transfer", TIME, "per step: each collective's shortest time among the ranks")]
    collective_wait_ns: Annotated[float, Metric(
        "waiting for other ranks", TIME, "per step: the rest of this rank's collectives")]


class TrainingMetrics(TypedDict, total=False):
    """Metrics of training steps."""

    samples_per_second: Annotated[float, Metric(
        "training throughput", per_second("samples"), "summed over all ranks")]
    flops: Annotated[int, Metric("arithmetic", FLOPS, "of a step, or of a generation's prefill")]
    share_of_compute: Annotated[float, Metric(
        "compute utilisation", SHARE, "of the machine's peak, during a step or the prefill")]
    communication_ns: Annotated[float, Metric(
        "communication", TIME, "what DDP adds to a step")]
    communication_interval_ns: Annotated[list[float] | None, Metric(
        "communication, 95% CI", TIME, "its confidence interval")]
    scaling: Annotated[float, Metric(
        "scaling", RATIO, "the throughput of all ranks divided by that of one alone")]
    scaling_interval: Annotated[list[float] | None, Metric(
        "scaling, 95% CI", RATIO, "its confidence interval")]


class ScriptMetrics(TypedDict, total=False):
    """Metrics of a user's script."""

    step_place: Annotated[str, Metric("step", TEXT, "the line at which one step ends")]
    start_up_ns: Annotated[float, Metric(
        "start-up", TIME, "from the launch to the end of the first step")]
    import_ns: Annotated[float, Metric("imports", TIME, "the part of the start-up that imports")]
    start_up_share: Annotated[float, Metric(
        "share of the start-up", SHARE, "of the whole run, if the script was seen to end")]
    occasions: Annotated[list[Occasion], Metric(
        "occasional work", TEXT, "steps with evaluation, checkpoint, logging or new_epoch")]
    free_device_bytes: Annotated[int, Metric("free device memory", BYTES, "beside the script")]
    files_made: Annotated[list[str], Metric("files made", TEXT, "new files and folders")]
    files_kept: Annotated[list[str], Metric(
        "files kept", TEXT, "existing files that the script tried to change or delete")]


class LineMetrics(TypedDict, total=False):
    """The evidence for findings, from extra steps that were sampled by line."""

    lines: Annotated[list[CodeLine], Metric("line", TEXT, "the slowest first")]
    lines_sampled_ns: Annotated[float, Metric("time sampled by line", TIME, "in all")]
    page_fault_share: Annotated[float, Metric(
        "share spent on page faults", SHARE, "in the kernel")]
    compiling_share: Annotated[float, Metric(
        "share spent compiling", SHARE, "by torch.compile, after the warm-up")]
    outside_graphs_share: Annotated[float, Metric(
        "share outside compiled graphs", SHARE, "but inside a compiled function")]
    fewer_threads: Annotated[int, Metric("faster thread count", COUNT, "if a lower one was faster")]
    fewer_threads_saving: Annotated[float, Metric(
        "time saved by fewer threads", SHARE, "of a step")]
    threads_set_at: Annotated[CodeLine, Metric(
        "threads set at", TEXT, "the line that calls set_num_threads")]


class GenerationMetrics(TypedDict, total=False):
    """Metrics of generation."""

    prompt_tokens: Annotated[float, Metric(
        "prompt tokens", COUNT, "per request, over the whole batch")]
    prompt_tokens_per_second: Annotated[float, Metric(
        "prefill throughput", per_second("tokens"), "over the whole batch")]
    output_tokens_per_second: Annotated[float, Metric(
        "decode throughput", per_second("tokens"), "over the whole batch")]
    kv_bytes_per_token: Annotated[int, Metric("KV cache per token", BYTES, "for one sequence")]
    cross_kv_bytes_per_token: Annotated[int, Metric(
        "cross-attention cache per token", BYTES, "for each token of the encoder's input")]
    token_flops: Annotated[int, Metric("arithmetic per decoded token", FLOPS, "for the batch")]
    token_bytes: Annotated[int, Metric(
        "memory read per decoded token", BYTES, "weights and cache")]
    token_share_of_compute: Annotated[float, Metric(
        "decode compute utilisation", SHARE, "of the machine's peak")]
    token_share_of_bandwidth: Annotated[float, Metric(
        "decode bandwidth utilisation", SHARE, "of the machine's memory bandwidth")]


class MemoryMetrics(TypedDict, total=False):
    """Metrics of `memory`. Generation and training have the first two as well."""

    memory_parts: Annotated[dict[str, int], Metric(
        "memory at the peak", BYTES, "by use; the parts add up to `peak_bytes`")]
    memory_parts_at_most: Annotated[dict[str, int], Metric(
        "highest memory", BYTES, "by use, each at its own peak")]
    memory_method: Annotated[Literal["predicted", "extrapolated", "measured"], Metric(
        "memory method", TEXT, "how the peak was found")]
    process_bytes: Annotated[int, Metric(
        "whole process", BYTES, "`peak_bytes` plus `overhead_parts`")]
    overhead_parts: Annotated[dict[str, int], Metric(
        "memory besides tensors", BYTES, "libraries or the GPU's context, workspaces, allocator,"
        " and untouched pages, which are negative")]
    limit_bytes: Annotated[int, Metric("memory limit", BYTES, "given with --limit")]
    largest_batch: Annotated[int, Metric(
        "largest batch size", COUNT, "that fits the limit; 0 if none does")]
    largest_batch_peak_bytes: Annotated[int, Metric(
        "peak memory at the largest batch size", BYTES, "tensors only")]
    largest_batch_process_bytes: Annotated[int, Metric(
        "whole process at the largest batch size", BYTES, "this counts against the limit")]
    largest_length: Annotated[int, Metric(
        "largest sequence length", COUNT, "that fits the limit; 0 if none does")]
    largest_length_peak_bytes: Annotated[int, Metric(
        "peak memory at the largest length", BYTES, "tensors only")]
    largest_length_process_bytes: Annotated[int, Metric(
        "whole process at the largest length", BYTES, "this counts against the limit")]
    longest_length: Annotated[int, Metric("maximum context length", COUNT, "of the model")]
    real_runs: Annotated[list[RealRun], Metric("real run", TEXT, "that confirmed the prediction")]
# fmt: on


class Metrics(
    CallMetrics,
    DeviceMetrics,
    CompileMetrics,
    LoadMetrics,
    LayerMetrics,
    TraceMetrics,
    TrainingMetrics,
    ScriptMetrics,
    LineMetrics,
    GenerationMetrics,
    MemoryMetrics,
):
    """What was measured besides the samples."""


def declared_in(dictionary: type) -> dict[str, Metric]:
    return {key: get_args(hint)[1] for key, hint in dictionary.__annotations__.items()}


METRICS = declared_in(Metrics)
# The keys inside those metrics that are records, or lists of records.
RECORDS = {
    "shapes": declared_in(ShapeTimes),
    "graph_breaks": declared_in(CodePlace),
    "recompiles": declared_in(CodePlace),
    "lines": declared_in(CodeLine),
    "threads_set_at": declared_in(CodeLine),
    "occasions": declared_in(Occasion),
    "limits": declared_in(MachineLimits),
    "real_runs": declared_in(RealRun),
}
