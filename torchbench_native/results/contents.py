"""What a result's dictionaries hold. Any key may be absent.

These types are for the type checker and the JSON Schema. A file is read into plain dictionaries,
so that keys which another release or the user's own program added are kept.
"""

from typing import Any, Literal, TypedDict


class TorchSetup(TypedDict, total=False):
    """What the process that ran the model had."""

    torch: str
    python: str
    threads: int


class LogFacts(TypedDict):
    """One log that `parse` read."""

    name: str
    damaged: int
    damaged_lines: list[int]


class Environment(TorchSetup, total=False):
    """Where and when a result was measured."""

    time: str
    system: str
    cpu: str
    cores: int
    cgroup_cpu_quota: float | None
    load_average: list[float]
    variables: dict[str, str]
    logs: list[LogFacts]


class ModelFacts(TypedDict, total=False):
    """A model's file."""

    format: str
    path: str | None
    size_bytes: int
    sha256: str
    revision: str  # a commit on the Hub, or the name of torchvision's weights
    git_commit: str  # of the project's code
    uncommitted_changes: bool  # on top of that
    random_weights: bool
    checkpoint_key: str
    composition: dict[str, int]
    origin: str  # of a log's key: a record, the footer, or derived from time stamps


class AllocatorState(TypedDict):
    """Which malloc served the loads, and how it was set."""

    name: str
    mode: str
    tuning: dict[str, str]


class Settings(TorchSetup, total=False):
    """How a model was opened and called."""

    runtime: str
    loader: str
    cold: bool
    allocator: AllocatorState
    arguments: str
    checkpoint: str | None
    called_from: Literal["C++", "Python"]
    mode: Literal["train", "inference"]
    device: str | None
    device_name: str | None
    dtype: str | None  # that it was cast to
    optimize: bool
    compile: bool
    compile_mode: str
    autocast: str  # its dtype
    runtime_version: str  # of a runtime that is not torch's
    provider: str
    precision: str  # that such a runtime computes in
    flush_l2: bool
    seed: int
    inputs: str
    batch_size: int | None
    seq_len: int
    data: str
    method: str
    autograd: Literal["no_grad", "enable_grad"]  # where inference mode would not do
    replicas: int
    rate: float  # of requests, a second
    original: str
    computes_in: str  # where that is coarser than float32
    # Of a GPU:
    driver: str
    max_sm_clock_mhz: int
    max_memory_clock_mhz: int
    power_limit_watts: float
    tf32: str  # the kinds of kernel that may use it, or "off"
    cudnn_benchmark: bool
    other_device_processes: int  # the most that the first process saw at once
    # Of a generation:
    prompt_len: int  # the longest, where they differ
    new_tokens: int
    cache: str
    # Of a training step:
    optimizer: str
    loss: str
    accumulate: int
    workers: int  # of its data loader
    ranks: int
    find_unused_parameters: bool  # DDP's option, which is on if the model may skip layers


class ShapeTimes(TypedDict):
    """The calls on one of a range of shapes."""

    inputs: str
    first_ns: float | None
    p50_ns: float | None
    n: int


class CodePlace(TypedDict):
    """Where torch.compile broke its graph or compiled again, and why."""

    file: str
    line: int
    reason: str


class MachineLimits(TypedDict):
    """The best rates that matrix products, and copying or reading memory, reached."""

    flops_per_second: float
    bytes_per_second: float
    dtype: str


class _WholeProcess(TypedDict, total=False):
    """A peak with the libraries, the allocator and the workspaces in it."""

    process_bytes: int


class RealRun(_WholeProcess):
    """One that `memory` made to confirm its prediction."""

    batch_size: int | None
    seq_len: int | None
    predicted_bytes: int
    peak_bytes: int | None  # None if it ran out of memory


class Metrics(TypedDict, total=False):
    """What was measured besides the samples."""

    calls_per_second: float
    cores_busy: float
    cpu_ns_per_call: float
    other_cores_busy: float
    sampled_ns: float
    voluntary_switches_per_call: float
    involuntary_switches_per_call: float
    instructions_per_call: float | None
    cycles_per_call: float | None
    clock_ns: int
    shapes: list[ShapeTimes]
    preprocess_ns: float
    output: str
    code_sha256: str  # of the tracked modules that a revision imported
    peak_bytes: float | None
    max_rate: float | None  # the highest at which --within was shown to hold
    # Of an accelerator:
    peak_device_bytes: int  # on top of the weights and the inputs
    allocated_device_bytes: int  # at the peak, with those
    reserved_device_bytes: int
    driver_device_bytes: int  # of every process
    kernel_ns: float  # of a call, without the device's waits for the host
    kernel_method: Literal["held stream", "profiler"]
    graph_gain: float  # the latency, over what it would be without those waits
    pipelined_calls_per_second: float
    sm_clock_mhz: float  # the median
    lowest_sm_clock_mhz: int
    # Of torch.compile:
    compile_ns: float
    compile_cached: bool  # it found its kernels in the cache on disk
    compiled_graphs: int
    graph_breaks: list[CodePlace]
    recompiles: list[CodePlace]
    compiled_ratio: float  # a call's time, over that of the baseline or the uncompiled model
    compiled_ratio_interval: list[float] | None
    pays_off_after: int | None  # calls; None if it is not shown to be faster
    # Of loads:
    page_faults: list[list[int]]  # for each process, for each load
    read_limit_ns: float
    ratio_to_limit: float
    reading_share: float | None
    bytes_read: int | None
    retained_bytes: int | None
    retained_device_bytes: int
    leak_bytes_per_load: float | None
    still_cached: list[float | None]
    # Of counts, profiles and traces:
    rows: Literal["modules", "operators"]
    view: dict[str, Any]  # the fields of the View that narrowed the layers
    between_operators_ns: float | None
    limits: MachineLimits
    overhead: float
    overhead_interval: list[float] | None
    traces: list[str]
    data_share: float  # of a step, in the steady state
    untraced_steps: int  # from which a trace has that share
    # Of generations, training steps and `memory`:
    memory_parts: dict[str, int]  # at the peak, which they add up to
    memory_parts_at_most: dict[str, int]  # each at its own highest
    samples_per_second: float
    flops: int  # of a step, or of the prompt's pass
    share_of_compute: float  # of the machine's limit, in that time
    communication_ns: float
    communication_interval_ns: list[float] | None
    scaling: float  # all ranks' throughput, over that of one alone
    scaling_interval: list[float] | None
    prompt_tokens: float  # in a request, over its whole batch
    prompt_tokens_per_second: float
    output_tokens_per_second: float
    kv_bytes_per_token: int
    cross_kv_bytes_per_token: int  # for each token of an encoder's input
    token_flops: int  # for each later token
    token_bytes: int  # of weights and cache that it reads
    token_share_of_compute: float
    token_share_of_bandwidth: float
    memory_method: Literal["predicted", "extrapolated", "measured"]
    process_bytes: int  # `peak_bytes`, and `overhead_parts` besides
    overhead_parts: dict[str, int]  # libraries (on a GPU, its context), workspaces and allocator
    limit_bytes: int
    largest_batch: int  # 0 if none fits
    largest_batch_peak_bytes: int
    largest_batch_process_bytes: int
    largest_length: int
    largest_length_peak_bytes: int
    largest_length_process_bytes: int
    longest_length: int  # that the model takes
    real_runs: list[RealRun]


class ObserverFields(TypedDict, total=False):
    """What a log's rows held besides their values."""

    type: str
    metric: str
    info_string: str
    summary: dict[str, float | None]
    num_runs: int
    true_unit: str


class OutputDifference(TypedDict, total=False):
    """How far two models' outputs differ, or why they cannot be matched."""

    max_abs: float
    max_rel: float  # against the tensor's largest value
    tolerance: float  # for max_rel, where both compute in less than float32
    incomparable: str
    other_inputs: bool  # they were fed differently
    # Of two generations: how many tokens were compared, and where one first differs, from 0.
    tokens: int
    first_different_token: int


# Well above what reordering float32 sums does, and below what half precision does.
TOLERANCE = 1e-3
# TF32 and float16 keep 10 bits, with which right forms of ResNet-50 differ by up to 0.24%.
TOLERANCES = {"tf32": 0.01, "float16": 0.01, "bfloat16": 0.05}


def tolerance_for(*sides: Settings) -> float:
    """That of the most precise."""
    return min(TOLERANCES.get(each.get("computes_in", ""), TOLERANCE) for each in sides)


def outputs_differ(found: OutputDifference) -> bool:
    if "first_different_token" in found:
        return True
    return "incomparable" in found or found.get("max_rel", 0) > found.get("tolerance", TOLERANCE)


NOTABLE_WAIT = 0.05  # of a step. Handing a batch over takes less, however ready it is.
