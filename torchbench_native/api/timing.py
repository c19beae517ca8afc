"""Timing one model: its loads, calls, generation, training steps and capacity."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from torchbench_native.api import sweeps
from torchbench_native.api.settings import (
    Settings,
    downloaded_spec,
)
from torchbench_native.errors import ArgumentError, require
from torchbench_native.keywords import names_keywords
from torchbench_native.options import (
    DEFAULT_LOADS,
    CapacityOptions,
    StoppingOptions,
)
from torchbench_native.results.model import Result
from torchbench_native.results.workloads import FORWARD, GENERATE, TRAIN, Workload
from torchbench_native.workflows import cold_start, load, run
from torchbench_native.workflows import replicas as replica_workflow

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from torchbench_native.api.settings import Model


def _timed(
    workload: Workload,
    model: Model,
    inputs: object,
    settings: Mapping[str, Any],
    options: StoppingOptions,
    **changes: Any,
) -> Result:
    """Times a model once, or at each point if the inputs or the settings hold lists."""
    points = []
    for labels, own in sweeps.choices(inputs, settings):
        spec = downloaded_spec(workload.kind, model, own.pop("inputs"), own, workload)
        points.append((labels, spec.changed(**changes)))
    if len(points) == 1:
        return run.run(points[0][1], options)
    from torchbench_native.workflows.suite.sweep import run_sweep

    return run_sweep(points, options, None, None, lambda _line: None)


@names_keywords
def benchmark_load(
    path: str | os.PathLike[str],
    iterations: int = DEFAULT_LOADS,
    cold: bool = False,
    *,
    inputs: object = None,
    allocator: Literal["default", "trim", "keep"] = "default",
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Times loading a model, in a new process. With `cold`, each sample is a whole cold start."""
    if iterations is None:
        raise ArgumentError("iterations must be a whole number")
    options = StoppingOptions(iterations, timeout=timeout)
    spec = downloaded_spec("load", path, inputs, {**settings, "allocator": allocator})
    return cold_start.cold_start(spec, options) if cold else load.load(spec, options)


@names_keywords
def benchmark(
    model: Model,
    inputs: object = None,
    iterations: int | None = None,
    *,
    warmup: int | None = None,
    max_time: float | None = None,
    precision: float = StoppingOptions.precision,
    processes: int | None = None,
    replicas: int | None = None,
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Times calls of a module, a callable or a model file, in this process.

    `inputs` is a tuple of positional arguments, a lone argument, or a shape such as "1x3x224x224".
    The model, the inputs, the thread count and the random state are left as they were.
    """
    options = StoppingOptions(iterations, warmup, processes, max_time, precision, timeout=timeout)
    if replicas is not None:
        spec = downloaded_spec("run", model, inputs, settings)
        return replica_workflow.replicas(spec, options, replicas)
    return _timed(FORWARD, model, inputs, settings, options)


@names_keywords
def benchmark_generation(
    model: Model,
    inputs: object = None,
    iterations: int | None = None,
    *,
    warmup: int | None = None,
    max_time: float | None = None,
    precision: float = StoppingOptions.precision,
    processes: int | None = None,
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Measures time to first token and decode speed of a transformers model or a token generator.

    Give `prompt_len` and `new_tokens`, or pass the prompt itself as `inputs`, `kwargs` or `data`.
    """
    options = StoppingOptions(iterations, warmup, processes, max_time, precision, timeout=timeout)
    return _timed(GENERATE, model, inputs, settings, options)


@names_keywords
def benchmark_training(
    model: Model,
    inputs: object = None,
    iterations: int | None = None,
    *,
    step: Callable[..., Any] | None = None,
    warmup: int | None = None,
    max_time: float | None = None,
    precision: float = StoppingOptions.precision,
    processes: int | None = None,
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Times training steps, and leaves the model and its optimiser as they were.

    `inputs` may be a DataLoader. `step` is your own function, which is given each batch.
    Under torchrun, every rank must call this.
    """
    require("step", step, Callable | None, "a function that makes one training step")
    options = StoppingOptions(iterations, warmup, processes, max_time, precision, timeout=timeout)
    return _timed(TRAIN, model, inputs, settings, options, step=step)


@names_keywords
def capacity(
    model: Model,
    inputs: object = None,
    *,
    rate: float | Sequence[float] = (),
    within: str | None = None,
    replicas: int | Sequence[int] = (),
    max_batch: int | Sequence[int] = (),
    max_wait: str | None = None,
    iterations: int | None = None,
    warmup: int | None = None,
    max_time: float | None = None,
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Times requests that arrive at random, in new processes: see `Benchmark.capacity`.

    With `within`, such as "p99=50ms", `metrics["max_rate"]` is the highest rate that was confirmed
    to meet that bound.
    """
    from torchbench_native.workflows import capacity as workflow

    lists: list[Any] = [() if each is None else each for each in (rate, replicas, max_batch)]
    asked = CapacityOptions(lists[0], within, lists[1], lists[2], max_wait)
    options = StoppingOptions(iterations, warmup, max_time=max_time, timeout=timeout)
    return workflow.capacity(downloaded_spec("capacity", model, inputs, settings), options, asked)
