"""The Python API. docs/python.md introduces it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from torchbench_native.errors import ArgumentError, UsageError, require, require_path
from torchbench_native.options import (
    DEFAULT_LOADS,
    INSTANCE_MARGIN,
    MIN_AGREEMENT,
    MODEL_GROUPS,
    CapacityOptions,
    ExecutorOptions,
    FormatsOptions,
    MemoryOptions,
    RevisionOptions,
    RuntimeOptions,
    SourceOptions,
    StoppingOptions,
    TraceOptions,
    options_in,
)
from torchbench_native.processes import ranks
from torchbench_native.processes.downloads import Downloads
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.shards import weights_file
from torchbench_native.spec import (
    FORWARD,
    GENERATE,
    TRAIN,
    ModelSpec,
    Workload,
    is_loader,
    make_spec,
)
from torchbench_native.syntax import checks
from torchbench_native.syntax.inputs import Inputs, are_shapes, parse_inputs
from torchbench_native.workflows import cold_start, load, run
from torchbench_native.workflows import layers as layer_workflows
from torchbench_native.workflows import replicas as replica_workflow
from torchbench_native.workflows import trace as trace_workflow
from torchbench_native.workflows.compare import against as against_workflow
from torchbench_native.workflows.compare import interleaved, saved
from torchbench_native.workflows.compare.batch_sizes import Sizes

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    Model = str | os.PathLike[str] | Callable[..., Any] | torch.export.ExportedProgram


class CommonSettings(TypedDict, total=False):
    """The keywords of options.py, for type checkers, which cannot read that table."""

    name: str
    kwargs: Mapping[str, Any]
    arguments: Mapping[str, Any]
    checkpoint: str | os.PathLike[str]
    checkpoint_key: str
    hub_revision: str
    random_weights: bool
    trust_remote_code: bool
    method: str
    seq_len: int
    data: str | os.PathLike[str] | Iterable[Any] | torch.utils.data.Dataset[Any]
    runtime: str
    device: str | torch.device
    mmap: bool
    allow_pickle: bool
    dtype: str | torch.dtype
    optimize: bool
    compile: bool
    compile_mode: str
    autocast: bool | str | torch.dtype
    batch_size: int
    train: bool
    flush_l2: bool
    seed: int
    imports: Sequence[str]
    libraries: Sequence[str | os.PathLike[str]]
    python: str


class Settings(CommonSettings, total=False):
    """compare_formats has its own of these."""

    threads: int
    provider: str
    # Of a training step, and of a generation:
    optimizer: str | torch.optim.Optimizer | Callable[..., torch.optim.Optimizer]
    loss: str | Callable[..., torch.Tensor]
    accumulate: int
    target: object
    prompt_len: int
    new_tokens: int
    cache: Literal["dynamic", "static"]


class CompareSettings(Settings, total=False):
    """benchmark_load has its own `allocator`."""

    allocator: Literal["default", "trim", "keep"]


def _inputs(inputs: object, kwargs: Mapping[str, Any] | None) -> Inputs:
    checks.keywords("kwargs", {} if kwargs is None else kwargs)
    texts = (inputs,) if isinstance(inputs, str) else inputs
    if type(texts) is tuple and (isinstance(inputs, str) or are_shapes(texts)):
        if kwargs:
            raise ArgumentError(
                "kwargs cannot go with a shape.", "Pass inputs as a tuple of values."
            )
        return parse_inputs(texts)
    if inputs is None:
        return Inputs((), dict(kwargs or {}), given=kwargs is not None)
    args = inputs if type(inputs) is tuple else (inputs,)
    return Inputs(args, dict(kwargs or {}), given=True)


def _described(command: str, model: object, inputs: object, /, **settings: Any) -> ModelSpec:
    """A function takes the settings that its command has flags for."""
    options = [each for each in options_in(*MODEL_GROUPS, command=command) if not each.only_a_flag]
    known = ["name", "kwargs", *(each.name for each in options if each.name != "inputs")]
    known += ["target"] if "loss" in known else []
    known += ["prompt_len"] if "new_tokens" in known else []
    if unknown := sorted(settings.keys() - {*known}):
        raise ArgumentError(f"unknown setting {unknown[0]!r}; use {', '.join(known)}")
    given = {name: value for name, value in settings.items() if value is not None}
    if "prompt_len" in given:
        if "seq_len" in given:
            raise ArgumentError("prompt_len and seq_len are one setting.", "Give one of them.")
        given["seq_len"] = given.pop("prompt_len")
    checks.text("name", given.get("name", ""))
    return make_spec(model, inputs=_inputs(inputs, given.pop("kwargs", None)), **given)


def _spec(
    command: str,
    model: object,
    inputs: object,
    settings: Mapping[str, Any],
    workload: Workload = FORWARD,
) -> ModelSpec:
    if workload is TRAIN and is_loader(inputs):
        inputs, settings = None, {**settings, "data": inputs}
    spec = _described(command, model, inputs, **settings).changed(workload=workload)
    return Downloads().for_spec(spec)


def _check_share(fail_if_slower: float | None) -> None:
    if fail_if_slower is not None and not (
        isinstance(fail_if_slower, Real) and 0 <= fail_if_slower < 1
    ):
        raise UsageError(f"fail_if_slower is {fail_if_slower!r}.", "Give a share: 0.05 is 5%.")


def _checked(result: Result, strict: bool) -> Result:
    if strict:
        result.check()
    return result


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
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Times loading a model, in a new process. With `cold`, each sample is a whole cold start."""
    if iterations is None:
        raise ArgumentError("iterations must be a whole number")
    options = StoppingOptions(iterations, timeout=timeout)
    spec = _spec("load", path, inputs, {**settings, "allocator": allocator})
    return cold_start.cold_start(spec, options) if cold else load.load(spec, options)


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
    spec = _spec("run", model, inputs, settings)
    if replicas is not None:
        return replica_workflow.replicas(spec, options, replicas)
    return run.run(spec, options)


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
    """Times a model of transformers, or a function that yields tokens, token by token.

    Give `prompt_len` and `new_tokens`; or the prompt itself, as `inputs`, `kwargs` or `data`.
    """
    options = StoppingOptions(iterations, warmup, processes, max_time, precision, timeout=timeout)
    return run.run(_spec("generate", model, inputs, settings, GENERATE), options)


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
    spec = _spec("train", model, inputs, settings, TRAIN).changed(step=step)
    if not ranks.under_torchrun():
        return run.run(spec, options)
    from torchbench_native.workflows.data_parallel import train_on_all_ranks

    return train_on_all_ranks(spec, options)


def predict_memory(
    model: Model,
    inputs: object = None,
    *,
    generate: bool = False,
    limit: int | str | None = None,
    verify: bool = MemoryOptions.verify,
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[Settings],
) -> Result:
    """Predicts `metrics["peak_bytes"]` of a forward pass, or with `train` or `generate` of those.

    With a `limit`, such as "8GiB", on `metrics["process_bytes"]`, it also gives
    `metrics["largest_batch"]`. With `verify`, real runs confirm it where there is room.
    """
    from torchbench_native.workflows.memory import predicting

    asked = MemoryOptions(generate, limit, verify)  # type: ignore[arg-type]
    describe = functools.partial(_described, "memory", model, inputs, **settings)
    return predicting.predict_memory(describe, asked, StoppingOptions(timeout=timeout))


def count(model: Model, inputs: object = None, **settings: Unpack[Settings]) -> Result:
    """Counts parameters, multiply-adds and activations in one call: see `Result.counts`."""
    return layer_workflows.count(_spec("count", model, inputs, settings), StoppingOptions())


def profile(
    model: Model,
    inputs: object = None,
    iterations: int | None = None,
    *,
    warmup: int | None = None,
    max_time: float | None = None,
    limits: bool = False,
    phase: str | None = None,
    **settings: Unpack[Settings],
) -> Result:
    """Measures the time, arithmetic and memory of each layer: see `Result.layers`."""
    options = StoppingOptions(iterations, warmup, max_time=max_time)
    spec = _spec("profile", model, inputs, settings, layer_workflows.workload_to_profile(phase))
    return layer_workflows.profile([spec], options, None, limits)


def trace(
    model: Model,
    inputs_or_loader: object = None,
    log_dir: str | os.PathLike[str] = TraceOptions.log_dir,
    *,
    wait: int = TraceOptions.wait,
    warmup: int = TraceOptions.warmup,
    active: int = TraceOptions.active,
    repeat: int = TraceOptions.repeat,
    nvtx: bool = False,
    **settings: Unpack[Settings],
) -> Result:
    """Writes a torch.profiler trace under `log_dir`, and returns its summary.

    A Dataset or an iterable gives a batch for each step, but a list is an input: use iter(batches).
    """
    data = inputs_or_loader if is_loader(inputs_or_loader) else None
    tracing = TraceOptions(
        checks.path("log_dir", log_dir), data, wait, warmup, active, repeat, nvtx
    )
    spec = _spec("trace", model, inputs_or_loader if data is None else None, settings)
    return trace_workflow.trace(spec, tracing, StoppingOptions())


def load_weights(
    model: torch.nn.Module, path: str | os.PathLike[str], *, checkpoint_key: str | None = None
) -> list[Notice]:
    """Loads a checkpoint as `--checkpoint` does. The notices name keys that did not match."""
    from torchbench_native.models.checkpoints import checkpoint_files

    file, key = (
        weights_file(checks.path("path", path)),
        SourceOptions(checkpoint_key=checkpoint_key),
    )
    saved = checkpoint_files.read_checkpoint(file, RuntimeOptions())
    return checkpoint_files.apply(
        model, saved, file.name, key.checkpoint_key, names_usual_key=False
    )


def compare(
    *candidates: Model | Variant | Result,
    inputs: object = None,
    max_time: float | None = None,
    phase: str | None = None,
    margin: float = StoppingOptions.margin,
    fail_if_slower: float | None = None,
    iterations: int | None = None,
    warmup: int | None = None,
    precision: float = StoppingOptions.precision,
    processes: int | None = None,
    isolate: bool = False,
    layers: bool | Literal["on_failure"] = False,
    strict: bool = False,
    timeout: float | None = StoppingOptions.timeout,
    against: str | None = None,
    setup: str | None = None,
    **settings: Unpack[CompareSettings],
) -> Result:
    """Says whether each later candidate is faster than the first: see `Result.comparisons`.

    Models are interleaved. Results, result files and observer logs are compared unpaired.
    One model is compared `against` its own code in a git revision.
    With `strict`, it raises as `Result.check` does.
    """
    _check_share(fail_if_slower)
    options = StoppingOptions(
        iterations, warmup, processes, max_time, precision, margin, fail_if_slower, timeout
    )
    revisions = RevisionOptions(against, setup=setup)
    against_workflow.check_request(revisions, len(candidates))
    always_layers = bool(layers) and layers != "on_failure"
    if against is None and (
        result := saved.compare_if_saved(candidates, options, phase, always_layers)
    ):
        for_models = {"inputs": inputs, "iterations": iterations, "warmup": warmup, **settings}
        for_models |= {"max_time": max_time, "processes": processes}
        idle = [name for name, value in for_models.items() if value is not None]
        if idle and (strict or fail_if_slower is not None):
            cause = f"{', '.join(idle)}: no effect on saved measurements."
            raise ArgumentError(cause, "The gate cannot apply that, so leave it out.")
        return _checked(result, strict)
    variants = [each if isinstance(each, Variant) else Variant(each) for each in candidates]  # type: ignore[arg-type]
    specs, workload = [], interleaved.workload_for(phase)
    for variant in variants:
        own = variant.settings
        given = (checks.keywords("arguments", e.get("arguments") or {}) for e in (settings, own))
        arguments = {key: value for each in given for key, value in each.items()}
        fed = inputs if variant.inputs is None else variant.inputs
        merged = {**settings, **own, "arguments": arguments}
        specs.append(_spec("compare", variant.model, fed, merged, workload))
    if against is None:
        return _checked(interleaved.compare(specs, options, None, isolate, layers), strict)
    at_its_own_sizes: dict[Sizes, ModelSpec] = {(None, None): specs[0]}
    result = against_workflow.compare_against(
        at_its_own_sizes, revisions, options, None, isolate, layers
    )
    return _checked(result, strict)


def bisect(
    model: str | os.PathLike[str],
    inputs: object = None,
    *,
    good: str,
    bad: str = RevisionOptions.bad,
    setup: str | None = None,
    phase: str | None = None,
    margin: float = StoppingOptions.margin,
    max_time: float | None = None,
    iterations: int | None = None,
    warmup: int | None = None,
    processes: int | None = None,
    timeout: float | None = StoppingOptions.timeout,
    resume: bool = True,
    progress_dir: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda _line: None,
    **settings: Unpack[CompareSettings],
) -> Result:
    """Finds the git commit that slowed a model: see `Result.bisection.first_slow`."""
    from torchbench_native.workflows.bisect import running

    require_path("progress_dir", progress_dir or "")
    require("progress", progress, Callable, "a function that takes a line")
    revisions = RevisionOptions(good=good, bad=bad, setup=setup)
    options = StoppingOptions(
        iterations, warmup, processes, max_time, margin=margin, timeout=timeout
    )
    spec = _spec("bisect", model, inputs, settings, interleaved.workload_for(phase))
    return running.bisect(spec, revisions, options, resume, progress_dir, progress)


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
    min_agreement: float = MIN_AGREEMENT,
    metric: str | Callable[..., Any] | None = None,
    examples: int | None = None,
    provider: str | None = None,
    margin: float = INSTANCE_MARGIN,
    iterations: int | None = None,
    warmup: int | None = None,
    max_time: float | None = None,
    precision: float = StoppingOptions.precision,
    processes: int | None = None,
    timeout: float | None = StoppingOptions.timeout,
    **settings: Unpack[CommonSettings],
) -> Result:
    """Builds the model in every runtime, checks it, and ranks: see `Benchmark.conversion`."""
    from torchbench_native.workflows.formats import choosing

    several = threads if isinstance(threads, Sequence) else [threads]
    counts = [*dict.fromkeys(ExecutorOptions(threads=each).threads for each in several)]
    folder = checks.path("keep", keep) if keep else None
    asked = FormatsOptions(
        only, also, folder, tolerance, starts, min_agreement, metric, examples, provider
    )
    options = StoppingOptions(
        iterations, warmup, processes, max_time, precision, margin, timeout=timeout
    )
    spec = _spec("formats", model, inputs, settings)
    return choosing.compare_formats(spec, options, asked, counts or [None])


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

    With `within`, such as "p99=50ms", `metrics["max_rate"]` is the highest rate shown to hold it.
    """
    from torchbench_native.workflows import capacity as workflow

    lists: list[Any] = [() if each is None else each for each in (rate, replicas, max_batch)]
    asked = CapacityOptions(lists[0], within, lists[1], lists[2], max_wait)
    options = StoppingOptions(iterations, warmup, max_time=max_time, timeout=timeout)
    return workflow.capacity(_spec("capacity", model, inputs, settings), options, asked)


def run_suite(
    path: str | os.PathLike[str],
    *,
    resume: bool = False,
    baseline: str | os.PathLike[str] | Result | None = None,
    fail_if_slower: float | None = None,
    progress_dir: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda _line: None,
    strict: bool = False,
    against: str | None = None,
    setup: str | None = None,
) -> Result:
    """Measures every case of a suite file. Under torchrun, only rank 0's result is whole."""
    from torchbench_native.workflows.suite import running

    _check_share(fail_if_slower)
    require_path("path", path)
    require("baseline", baseline, str | os.PathLike | Result | None, "a path or a Result")
    require_path("progress_dir", progress_dir or "")
    require("progress", progress, Callable, "a function that takes a line")
    revisions = RevisionOptions(against, setup=setup)
    request = running.SuiteRequest(
        path, resume, baseline, fail_if_slower, progress_dir, progress, revisions
    )
    return _checked(running.run_suite(request), strict)
