"""What a benchmark is within a suite, a sweep, or a choice among formats."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    from torchbench_native.results.contents import Environment
else:  # contents.py says why
    Environment = dict[str, Any]

HeldBack = Literal["agreement", "lengths", "no data", "too few examples"]


class Case(Struct, omit_defaults=True):
    """The settings are those that were asked for; `settings` has those that came of it."""

    model: str
    measure: str
    input: str | None = None
    batch_size: int | None = None
    threads: int | None = None
    dtype: str | None = None
    device: str | None = None
    host: str | None = None
    rank: int | None = None
    cores: list[int] = []
    environment: Environment = {}
    notices: list[Notice] = []
    sweep: Standing | None = None
    seq_len: int | None = None


class Standing(Struct):
    """A case's place in a sweep. A tied one cannot be told from the best."""

    place: Literal["best", "tied", "behind", "over budget", "near budget"]
    budget_ns: float | None = None


class Conversion(Struct, omit_defaults=True):
    """One of the forms that `formats` tried. Its benchmark's `error` says why it is out."""

    file: str | None = None  # within --keep's folder
    build_ns: float | None = None
    reused: bool = False
    flat: bool = False  # it takes and returns plain tensors, unlike the original
    inputs_checked: int = 0
    max_rel: float | None = None
    time_ratio: float | None = None  # over the first benchmark's, from the interleaved calls
    cold_ns: float | None = None  # from the end of `import torch` to the first answer
    best_for: list[Literal["cold start", "steady state"]] = []
    tied_for: list[Literal["cold start", "steady state"]] = []
    overtakes_after: int | None = None
    time_ratio_interval: tuple[float, float] | None = None
    size_bytes: int | None = None  # of its files; of its weights if it has none
    lossy: bool = False  # it computes in a lower precision
    # How well its outputs match the original's, where higher is better: a mean over the examples.
    agreement: float | None = None
    agreement_interval: tuple[float, float] | None = None
    agreement_metric: str | None = None  # in words
    min_agreement: float | None = None
    on_data: bool = False  # the examples are those of --data, and not random
    examples: int = 0
    calibration_examples: int = 0  # other ones
    worst_example: str | None = None
    worst_agreement: float | None = None
    # Whether it is right on them too. None where that was not tried.
    other_batches: bool | None = None
    other_lengths: bool | None = None
    held_back: HeldBack | None = None  # why it is never recommended
    recommended: bool = False
    unbeaten: bool = False  # by any that may be recommended, on speed, agreement and size together
    code: str | None = None  # that loads it, and defines `run`


class Replica(Struct):
    """One of the copies that ran at once."""

    cores: list[int]
    device: str
    calls_per_second: float
    straggles_by: float | None  # its time over the other replicas', where that is clearly above 1


class Replication(Struct):
    """`scaling` is the total throughput over that of one copy alone, on the same cores."""

    replicas: list[Replica]
    calls_per_second: float
    alone_calls_per_second: float
    scaling: float
    scaling_interval: tuple[float, float] | None
