"""Comparing models, revisions, formats, tuning steps and whole suites."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from torchbench_native.api import sweeps
from torchbench_native.api.settings import (
    CommonSettings,
    CompareSettings,
    Settings,
    downloaded_spec,
)
from torchbench_native.errors import ArgumentError, UsageError, require, require_path
from torchbench_native.keywords import names_keywords
from torchbench_native.options import (
    INSTANCE_MARGIN,
    MIN_AGREEMENT,
    ExecutorOptions,
    FormatsOptions,
    RevisionOptions,
    StoppingOptions,
    TuneOptions,
)
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import Workload
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax import checks
from torchbench_native.syntax.sweeps import Choice
from torchbench_native.workflows.compare import against as against_workflow
from torchbench_native.workflows.compare import interleaved, points, saved

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from torchbench_native.api.settings import Model
    from torchbench_native.sources.command import Command


def _check_share(fail_if_slower: float | None) -> None:
    if fail_if_slower is not None and not (
        isinstance(fail_if_slower, Real) and 0 <= fail_if_slower < 1
    ):
        raise UsageError(f"fail_if_slower is {fail_if_slower!r}.", "Give a fraction: 0.05 is 5%.")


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


def _spec_of(variant: Variant, point: Choice, workload: Workload) -> ModelSpec:
    if variant.inputs is not None:
        point.refuse_own_inputs("A Variant")
    common = point.settings
    given = (
        checks.keywords("arguments", e.get("arguments") or {}) for e in (common, variant.settings)
    )
    arguments = {key: value for each in given for key, value in each.items()}
    merged = {**common, **variant.settings, "arguments": arguments}
    inputs = merged.pop("inputs")
    inputs = inputs if variant.inputs is None else variant.inputs
    return downloaded_spec("compare", variant.model, inputs, merged, workload)


@names_keywords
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
    With `against`, a single model is compared with its own code in that git revision.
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
        if idle:
            cause = f"Saved measurements are not affected by {', '.join(idle)}."
            if strict or fail_if_slower is not None:
                advice = "Leave that out, or compare the models themselves."
                raise ArgumentError(cause, advice)
            result.notices.append(Notice("ignored_flag", cause, "Leave that out."))
        return _checked(result, strict)
    variants = [each if isinstance(each, Variant) else Variant(each) for each in candidates]  # type: ignore[arg-type]
    workload = interleaved.workload_for(phase)
    groups = [
        (point.labels, [_spec_of(each, point, workload) for each in variants])
        for point in sweeps.choices(inputs, settings)
    ]
    if against is None:
        result = points.compare_each(groups, options, None, isolate, layers)
    else:
        result = against_workflow.compare_against(groups, revisions, options, None, isolate, layers)
    return _checked(result, strict)


@names_keywords
def bisect(
    model: str | os.PathLike[str] | Command,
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
    spec = downloaded_spec("bisect", model, inputs, settings, interleaved.workload_for(phase))
    return running.bisect(spec, revisions, options, resume, progress_dir, progress)


@names_keywords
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
    """Builds, checks and ranks the model in every runtime: see `Benchmark.conversion`."""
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
    spec = downloaded_spec("formats", model, inputs, settings)
    return choosing.compare_formats(spec, options, asked, counts or [None])


@names_keywords
def tune(
    model: Model,
    inputs: object = None,
    *,
    phase: str | None = None,
    exact: bool = False,
    only: Sequence[str] = (),
    keep: str | os.PathLike[str] | None = None,
    min_agreement: float = MIN_AGREEMENT,
    metric: str | Callable[..., Any] | None = None,
    max_time: float | None = None,
    timeout: float | None = StoppingOptions.timeout,
    progress: Callable[[str], None] = lambda _line: None,
    **settings: Unpack[Settings],
) -> Result:
    """Finds and proves a speed-up: see `Result.tuning`. The model that is given is not changed."""
    from torchbench_native.workflows.layers import workload_that_calls
    from torchbench_native.workflows.tune import running

    require("progress", progress, Callable, "a function that takes a line")
    asked = TuneOptions(
        exact, only, checks.path("keep", keep) if keep else None, min_agreement, metric
    )
    spec = downloaded_spec("tune", model, inputs, settings, workload_that_calls(phase, "tuned"))
    return running.tune(spec, StoppingOptions(max_time=max_time, timeout=timeout), asked, progress)


@names_keywords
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
    """Measures every case of a suite file. Under torchrun, only rank 0's result is complete."""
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
