"""What `capacity` found for one way of serving a model. Times are in nanoseconds."""

from typing import Literal

from msgspec import Struct

from torchbench_native.text import duration

# `unproven`: it kept the bound, with too few requests to show that it does, or by luck.
Outcome = Literal["served", "holds", "unproven", "misses", "overloaded"]


class Trial(Struct, omit_defaults=True):
    """Requests at one rate. An overloaded one has no latencies: they would grow without end."""

    rate: float  # a second
    requests: int
    outcome: Outcome
    busy: float  # the share of the replicas' time
    mean_batch: float
    mean_ns: float | None = None
    median_ns: float | None = None
    tail_ns: float | None = None  # at the percentile; None if no request lay beyond it
    tail_interval: tuple[float, float | None] | None = None
    misses: int | None = None
    more_requests: int | None = None  # without a miss, that would show the bound
    # Where the requests were enough: the share of misses that a replay of its calls gave instead.
    replayed_misses: float | None = None


class Capacity(Struct, omit_defaults=True):
    """The benchmark's samples are those of trials[headline]."""

    replicas: int
    max_batch: int
    max_wait_ns: float
    saturation: float  # requests a second, with the queue never empty
    percentile: float
    trials: list[Trial]
    headline: int | None = None
    bound_ns: float | None = None
    searched: bool = False  # for the highest rate
    too_slow: bool = False  # calls miss the bound even without waiting

    @property
    def bound_in_words(self) -> str:
        return f"p{self.percentile:g} within {duration(self.bound_ns or 0, 3)}"
