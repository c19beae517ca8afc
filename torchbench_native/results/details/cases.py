"""What a benchmark is within a suite, a sweep, or a choice among formats."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    from torchbench_native.results.contents import Environment
else:  # see contents.py
    Environment = dict[str, Any]

HeldBack = Literal["agreement", "lengths", "no data", "too few examples"]


class Case(Struct, omit_defaults=True):
    """The requested settings of a suite or sweep case. `Benchmark.settings` has the actual ones."""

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
    others: dict[str, int | str] = {}  # a sweep's other settings, and "size" for a list of sizes

    @property
    def work(self) -> str:
        """What a call has to do, as a clause. Only cases that do the same work are ranked."""
        sizes = {"sequence length": self.seq_len, "size": self.others.get("size")}
        sizes |= {"input": self.input, "new tokens": self.others.get("new_tokens")}
        return ", ".join(f"{name} {value}" for name, value in sizes.items() if value)


class Standing(Struct):
    """A case's rank in a sweep. A tied case is within the noise of the best."""

    place: Literal["best", "tied", "behind", "over budget", "near budget"]
    budget_ns: float | None = None


class Conversion(Struct, omit_defaults=True):
    """A form that `formats` tried. If it was excluded, its benchmark's `error` says why."""

    file: str | None = None  # the built file, within the --keep folder
    build_ns: float | None = None
    reused: bool = False
    flat: bool = False  # whether it takes and returns plain tensors, unlike the original
    inputs_checked: int = 0
    max_rel: float | None = None
    time_ratio: float | None = None  # latency relative to the original, from interleaved calls
    cold_ns: float | None = None  # the time from the end of `import torch` to the first output
    best_for: list[Literal["cold start", "steady state"]] = []
    tied_for: list[Literal["cold start", "steady state"]] = []
    overtakes_after: int | None = None  # calls needed to catch up with the fastest cold start
    time_ratio_interval: tuple[float, float] | None = None
    size_bytes: int | None = None  # the size of its files, or of its weights if it has no file
    lossy: bool = False  # whether it computes in a lower precision
    # How well its outputs match the original's, averaged over the examples; higher is better.
    agreement: float | None = None
    agreement_interval: tuple[float, float] | None = None
    agreement_metric: str | None = None  # a description of the metric
    min_agreement: float | None = None
    on_data: bool = False  # whether the examples came from --data instead of being random
    examples: int = 0
    calibration_examples: int = 0  # separate examples used for int8 calibration
    worst_example: str | None = None
    worst_agreement: float | None = None
    other_batches: bool | None = None  # whether it is correct at other batch sizes; None if untried
    other_lengths: bool | None = None  # whether it is correct at other lengths; None if untried
    held_back: HeldBack | None = None  # why it cannot be recommended
    recommended: bool = False
    unbeaten: bool = False  # whether it is on the Pareto front of speed, agreement and size
    code: str | None = None  # Python code that loads the form and defines `run`


class Replica(Struct):
    """One of the copies that ran at once."""

    cores: list[int]
    device: str
    calls_per_second: float
    straggles_by: float | None  # its time relative to the other replicas, if clearly above 1


class Replication(Struct):
    """The throughput of replicas that ran at once."""

    replicas: list[Replica]
    calls_per_second: float
    alone_calls_per_second: float
    scaling: float  # the total throughput divided by that of one replica running alone
    scaling_interval: tuple[float, float] | None
