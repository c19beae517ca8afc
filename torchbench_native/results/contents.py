"""What a result's dictionaries hold. Any key may be absent.

These types are for the type checker and the JSON Schema. A file is read into plain dictionaries,
so that keys which another release or the user's own program added are kept.
"""

from typing import Literal, TypedDict


class TorchSetup(TypedDict, total=False):
    """The versions and thread count of the process that ran the model."""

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
    git_commit: str  # the commit of the project's code
    uncommitted_changes: bool  # whether the working tree differed from that commit
    random_weights: bool
    checkpoint_key: str
    composition: dict[str, int]  # the bytes of each part of the archive
    origin: str  # where a log's key came from: a record, the footer, or derived from time stamps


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
    dtype: str | None  # the dtype that the model was cast to
    optimize: bool
    compile: bool
    compile_mode: str
    autocast: str  # the dtype used by autocast
    runtime_version: str  # the version of a runtime other than torch
    provider: str
    precision: str  # the precision in which that runtime computes
    flush_l2: bool
    seed: int
    inputs: str
    batch_size: int | None
    seq_len: int
    data: str
    method: str
    autograd: Literal["no_grad", "enable_grad"]  # set if the model cannot use inference mode
    replicas: int
    rate: float  # requests per second
    original: str
    computes_in: str  # the compute precision, if it is lower than float32
    # For a GPU:
    driver: str
    max_sm_clock_mhz: int
    max_memory_clock_mhz: int
    power_limit_watts: float
    tf32: str  # the kinds of kernel that may use TF32, or "off"
    cudnn_benchmark: bool
    other_device_processes: int  # the most other processes seen on the device at once
    # For generation:
    prompt_len: int  # the prompt length in tokens; the longest, if prompts differ
    new_tokens: int
    cache: str
    step: str  # what was taken for a script's step
    # For training:
    optimizer: str
    loss: str
    accumulate: int
    workers: int  # the number of data loader workers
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

    max_abs: float  # the largest absolute difference
    max_rel: float  # the largest difference relative to its channel's scale
    tolerance: float  # the limit for max_rel, if both models compute in less than float32
    incomparable: str  # why the outputs cannot be matched
    other_inputs: bool  # whether the models were given different inputs
    tokens: int  # for generation: how many tokens were compared
    first_different_token: int  # the index at which the outputs diverge, from 0


# Well above the error from reordering float32 sums, and below that of half precision.
TOLERANCE = 1e-3
# TF32 and float16 keep 10 mantissa bits. Correct forms of ResNet-50 then differ by up to 0.24%.
TOLERANCES = {"tf32": 0.01, "float16": 0.01, "bfloat16": 0.05}


def tolerance_for(*sides: Settings) -> float:
    """Returns the output tolerance of the most precise side."""
    return min(TOLERANCES.get(each.get("computes_in", ""), TOLERANCE) for each in sides)


def outputs_differ(found: OutputDifference) -> bool:
    if "first_different_token" in found:
        return True
    return "incomparable" in found or found.get("max_rel", 0) > found.get("tolerance", TOLERANCE)


NOTABLE_WAIT = 0.05  # a share of a step; fetching a batch that is ready takes less
