"""What a result's dictionaries hold. Any key may be absent.

These types are for the type checker and the JSON Schema. A file is read into plain dictionaries,
so that keys which another release or the user's own program added are kept.
"""

from typing import Literal, TypedDict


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
