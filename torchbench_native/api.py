"""The Python API. docs/python.md describes each setting."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from torchbench_native.errors import UsageError
from torchbench_native.measure import jobs
from torchbench_native.measure.formats.recipes import Wishes
from torchbench_native.measure.plan import (
    DEFAULT_LOADS,
    DEFAULT_TIMEOUT,
    DEFAULT_TRACE_FOLDER,
    INSTANCE_MARGIN,
    USUAL_MARGIN,
    USUAL_PRECISION,
    Plan,
)
from torchbench_native.models.input_syntax import Inputs, parse_inputs
from torchbench_native.models.spec import ModelFile, ModelSpec, Tracing, make_spec
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    Model = str | os.PathLike[str] | Callable[..., Any] | torch.export.ExportedProgram


class SourceSettings(TypedDict, total=False):
    """How a model is opened."""

    name: str
    runtime: str
    device: str | torch.device
    batch_size: int
    kwargs: Mapping[str, Any]
    arguments: Mapping[str, Any]
    checkpoint: str | os.PathLike[str]
    seed: int
    mmap: bool
    allow_pickle: bool
    imports: Sequence[str]
    libraries: Sequence[str | os.PathLike[str]]
    python: str


class OpenSettings(SourceSettings, total=False):
    threads: int


class LoadSettings(OpenSettings, total=False):
    dtype: str | torch.dtype
    compile: bool


class CountSettings(OpenSettings, total=False):
    dtype: str | torch.dtype
    train: bool


class TraceSettings(CountSettings, total=False):
    optimize: bool
    compile: bool


class Settings(TraceSettings, total=False):
    """How a model is opened and called."""

    flush_l2: bool


class CompareSettings(Settings, total=False):
    allocator: Literal["default", "trim", "keep"]


def _inputs(inputs: object, kwargs: Mapping[str, Any] | None) -> Inputs:
    if isinstance(inputs, str):
        if kwargs:
            raise TypeError("kwargs cannot go with a shape; pass inputs as a tuple of values")
        return parse_inputs([inputs])
    args = () if inputs is None else inputs if isinstance(inputs, tuple) else (inputs,)
    return Inputs(args, dict(kwargs or {}), given=inputs is not None or kwargs is not None)


def _spec(
    model: object, inputs: object, settings: Mapping[str, Any], known: type, **more: Any
) -> ModelSpec:
    if unknown := sorted(settings.keys() - known.__annotations__.keys()):
        raise TypeError(f"unknown setting {unknown[0]!r}; use {', '.join(known.__annotations__)}")
    given = {name: value for name, value in settings.items() if value is not None}
    return make_spec(model, inputs=_inputs(inputs, given.pop("kwargs", None)), **given, **more)


def _check_share(fail_if_slower: float | None) -> None:
    if fail_if_slower is not None and not 0 <= fail_if_slower < 1:
        raise UsageError(f"fail_if_slower is {fail_if_slower}.", "Give a share: 0.05 is 5%.")


class Variant:
    """A candidate for compare() with inputs or settings of its own."""

    def __init__(
        self, model: Model, inputs: object = None, **settings: Unpack[CompareSettings]
    ) -> None:
        self.model, self.inputs, self.settings = model, inputs, settings


def benchmark_load(
    path: str | os.PathLike[str],
    iterations: int = DEFAULT_LOADS,
    cold: bool = False,
    *,
    inputs: object = None,
    allocator: Literal["default", "trim", "keep"] = "default",
    timeout: float | None = DEFAULT_TIMEOUT,
    **settings: Unpack[LoadSettings],
) -> Result:
    """Times loading a model, in a new process. With `cold`, each sample is a whole cold start."""
    if iterations is None:
        raise TypeError("iterations must be a whole number")
    plan = Plan(iterations, timeout=timeout)
    spec = _spec(path, inputs, settings, LoadSettings, allocator=allocator)
    return jobs.load(spec, plan, cold)


def benchmark(
    model: Model,
    inputs: object = None,
    iterations: int | None = None,
    *,
    warmup: int | None = None,
    max_time: float | None = None,
    precision: float = USUAL_PRECISION,
    processes: int | None = None,
    replicas: int | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    **settings: Unpack[Settings],
) -> Result:
    """Times calls of a module, a callable or a model file, in this process.

    `inputs` is a tuple of positional arguments, a lone argument, or a shape such as "1x3x224x224".
    The model, the inputs, the thread count and the random state are left as they were.
    """
    plan = Plan(iterations, warmup, processes, max_time, precision, timeout=timeout)
    spec = _spec(model, inputs, settings, Settings)
    return (
        jobs.run(spec, plan, here=True) if replicas is None else jobs.replicas(spec, plan, replicas)
    )


def count(model: Model, inputs: object = None, **settings: Unpack[CountSettings]) -> Result:
    """Counts parameters, multiply-adds and activations in one call: see `Result.counts`."""
    return jobs.count(_spec(model, inputs, settings, CountSettings), Plan(), here=True)


def profile(
    model: Model,
    inputs: object = None,
    iterations: int | None = None,
    *,
    warmup: int | None = None,
    max_time: float | None = None,
    limits: bool = False,
    **settings: Unpack[Settings],
) -> Result:
    """Measures the time, arithmetic and memory of each layer: see `Result.layers`."""
    plan = Plan(iterations, warmup, max_time=max_time)
    return jobs.profile([_spec(model, inputs, settings, Settings)], plan, here=True, limits=limits)


def trace(
    model: Model,
    inputs_or_loader: object = None,
    log_dir: str | os.PathLike[str] = DEFAULT_TRACE_FOLDER,
    *,
    wait: int = Tracing.wait,
    warmup: int = Tracing.warmup,
    active: int = Tracing.active,
    repeat: int = Tracing.repeat,
    nvtx: bool = False,
    **settings: Unpack[TraceSettings],
) -> Result:
    """Writes a torch.profiler trace under `log_dir`, and returns its summary.

    A Dataset or an iterable gives a batch for each step, but a list is an input: use iter(batches).
    """
    from torchbench_native.models.batches import is_loader

    data, inputs = (
        (inputs_or_loader, None) if is_loader(inputs_or_loader) else (None, inputs_or_loader)
    )
    batch_size = settings.get("batch_size")
    tracing = Tracing(os.fspath(log_dir), data, batch_size, wait, warmup, active, repeat, nvtx)
    return jobs.trace(_spec(model, inputs, settings, TraceSettings), tracing, Plan(), here=True)


def load_weights(model: torch.nn.Module, path: str | os.PathLike[str]) -> list[Notice]:
    """Loads a checkpoint as `--checkpoint` does. The notices name keys that did not match."""
    from torchbench_native.models import checkpoints, loaders

    file = ModelFile.at(path)
    with loaders.explained(file):
        saved = checkpoints.read_checkpoint(file, make_spec(model))
    return checkpoints.apply_checkpoint(model, saved, file.name)


def compare(
    *candidates: Model | Variant | Result,
    inputs: object = None,
    max_time: float | None = None,
    phase: str | None = None,
    margin: float = USUAL_MARGIN,
    fail_if_slower: float | None = None,
    iterations: int | None = None,
    warmup: int | None = None,
    precision: float = USUAL_PRECISION,
    processes: int | None = None,
    isolate: bool = False,
    layers: bool = False,
    timeout: float | None = DEFAULT_TIMEOUT,
    **settings: Unpack[CompareSettings],
) -> Result:
    """Says whether each later candidate is faster than the first: see `Result.comparisons`.

    Models are interleaved. Results, result files and observer logs are compared unpaired.
    """
    _check_share(fail_if_slower)
    plan = Plan(iterations, warmup, processes, max_time, precision, margin, fail_if_slower, timeout)
    if (saved := jobs.compare_if_saved(candidates, plan, phase, layers)) is not None:
        return saved
    variants = [each if isinstance(each, Variant) else Variant(each) for each in candidates]  # type: ignore[arg-type]
    specs = []
    for variant in variants:
        own = variant.settings
        arguments = {**settings.get("arguments", {}), **own.get("arguments", {})}
        fed = inputs if variant.inputs is None else variant.inputs
        specs.append(
            _spec(variant.model, fed, {**settings, **own, "arguments": arguments}, CompareSettings)
        )
    return jobs.compare(specs, plan, phase, here=True, isolate=isolate, layers=layers)


def compare_formats(
    model: Model,
    inputs: object = None,
    *,
    only: Sequence[str] = (),
    also: Sequence[str] = (),
    threads: int | Sequence[int] | None = None,
    keep: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    starts: int | None = None,
    margin: float = INSTANCE_MARGIN,
    iterations: int | None = None,
    warmup: int | None = None,
    max_time: float | None = None,
    precision: float = USUAL_PRECISION,
    processes: int | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    **settings: Unpack[SourceSettings],
) -> Result:
    """Builds the model in every runtime, checks it, and ranks: see `Benchmark.conversion`."""
    from torchbench_native.measure.formats import choosing

    counts = [*dict.fromkeys(threads)] if isinstance(threads, Sequence) else [threads]
    wishes = Wishes.of(only, also, counts or [None], tolerance)
    plan = Plan(iterations, warmup, processes, max_time, precision, margin, timeout=timeout)
    spec = _spec(model, inputs, settings, SourceSettings)
    return choosing.compare_formats(spec, plan, wishes, keep, starts)


def run_suite(
    path: str | os.PathLike[str],
    *,
    resume: bool = False,
    baseline: str | os.PathLike[str] | Result | None = None,
    fail_if_slower: float | None = None,
    progress_dir: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda _line: None,
) -> Result:
    """Measures every case of a suite file. Under torchrun, only rank 0's result is whole."""
    from torchbench_native.measure.suites import running

    _check_share(fail_if_slower)
    request = running.Request(path, resume, baseline, fail_if_slower, progress_dir, progress)
    return running.run_suite(request)
