"""What `capacity` found for one way of serving a model. Times are in nanoseconds."""

from typing import Literal

from msgspec import Struct

from torchbench_native.text import duration

# `unproven` means that the trial had too few requests to confirm the bound, or met it by luck.
Outcome = Literal["served", "holds", "unproven", "misses", "overloaded"]


class Trial(Struct, omit_defaults=True):
    """The requests at one rate. An overloaded trial has no latencies, since they are unbounded."""

    rate: float  # requests per second
    requests: int
    outcome: Outcome
    busy: float  # utilisation: the share of time in which the replicas were busy
    mean_batch: float
    mean_ns: float | None = None
    median_ns: float | None = None
    tail_ns: float | None = None  # latency at the percentile; None with too few requests
    tail_interval: tuple[float, float | None] | None = None
    misses: int | None = None
    more_requests: int | None = None  # further requests without a miss that would confirm the bound
    # For a trial that met the bound by luck: the share of misses in a longer simulation.
    replayed_misses: float | None = None


class Capacity(Struct, omit_defaults=True):
    """The trials of one serving set-up."""

    replicas: int
    max_batch: int
    max_wait_ns: float
    saturation: float  # the throughput with the queue never empty, in requests per second
    percentile: float
    trials: list[Trial]
    headline: int | None = None  # the index of the trial whose samples the benchmark holds
    bound_ns: float | None = None
    searched: bool = False  # whether the highest rate was searched for
    too_slow: bool = False  # whether calls miss the bound even without queueing

    @property
    def bound_in_words(self) -> str:
        return f"p{self.percentile:g} within {duration(self.bound_ns or 0, 3)}"
