"""What `tune` changes in a process, and what it learns of the model there. Both are plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Changes:
    """The tuning of one process. The host runs the same lines that the user is shown."""

    code: str = ""  # Python that changes `model` in place
    optimizer: Mapping[str, Any] = field(default_factory=dict)  # keywords for its constructor
    loader: Mapping[str, Any] = field(default_factory=dict)  # keywords for each DataLoader
    shared_folder: str | None = None  # where all the processes of a script log their files
    is_checked: bool = False  # its outputs are compared, and it is not timed
    # If set, the process records evidence of what it computes, after this many steps.
    evidence_after: int | None = None


class Site(NamedTuple):
    """The statement of the user's that creates a model, an optimiser or a loader."""

    file: str
    line: int
    source: str


@dataclass
class Traits:
    """The facts that decide which tuning steps apply, and whether they took effect."""

    # These describe the eager modules. A function or a model file has none of them.
    is_module: bool = False
    is_training: bool = False
    dtype: str = ""  # of the largest weight
    has_image_weights: bool = False
    is_channels_last: bool = False
    batch_norms: int = 0
    linear_share: float = 0  # of the weights, in linear layers that are not quantised
    attention: str | None = None  # a transformers model's implementation
    tracks_gradients: bool = False  # in its first call
    returns_a_tensor: bool = False
    # These describe the process.
    device: str = "cpu"
    threads: int = 1
    cores: int = 1
    has_fast_bfloat16: bool = False
    has_torchao: bool = False
    has_glibc: bool = False
    compiled_graphs: int = 0
    optimizer: Mapping[str, Any] = field(default_factory=dict)  # its `fused` and `foreach`
    loader: Mapping[str, Any] = field(default_factory=dict)  # of the first map-style DataLoader
    sites: dict[str, list[Site]] = field(default_factory=dict)  # by "model", "optimizer", "loader"
    one_off_ns: float = 0  # spent on the changes, and on compiling
    # The coordinator adds these.
    phase: str = "forward"  # or "train" or "generate"
    is_script: bool = False
    data_share: float = 0
