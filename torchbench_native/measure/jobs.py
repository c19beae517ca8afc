"""Whole measurements, as both the command line and the Python API ask for them."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Literal

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.measure.cold import measure_cold
from torchbench_native.measure.forward import measure_forward
from torchbench_native.measure.interleave import measure_contest
from torchbench_native.measure.labs import LocalLab, WorkerLab, from_several_folders
from torchbench_native.measure.layer_changes import add_layer_changes
from torchbench_native.measure.layers import measure_counts, measure_profiles
from torchbench_native.measure.load import measure_load
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.replicas import measure_replicas
from torchbench_native.measure.tracing import check_tracing, measure_trace
from torchbench_native.measure.verdicts import compare_saved
from torchbench_native.models import formats
from torchbench_native.models.spec import (
    Config,
    Factory,
    Live,
    ModelFile,
    ModelSpec,
    Tracing,
    source_of,
)
from torchbench_native.results import files
from torchbench_native.results.model import Result
from torchbench_native.results.observer import parse_logs
from torchbench_native.text import distinct, storable

MOST_CANDIDATES = 26
_LOAD_WARMUP = 2


def _refuse_live(specs: Sequence[ModelSpec], need: str) -> None:
    for spec in specs:
        if isinstance(spec.source, Live):
            raise UsageError(
                f"{need} needs a new process, and {spec.name} exists only in this one.",
                "Name a model file, or package.module:callable.",
            )


def _flag_for_calls(spec: ModelSpec) -> str | None:
    """One that was given, and that a load has no use for."""
    calling = ("batch_size", "dtype", "compile", "train", "flush_l2", "optimize")
    given = [name for name in calling if getattr(spec, name) != getattr(ModelSpec, name)]
    given += ["input"] * (spec.inputs.given or spec.inputs.bundled is not None)
    return f"--{given[0].replace('_', '-')}" if given else None


def load(
    spec: ModelSpec,
    plan: Plan,
    cold: bool,
    on_start: Callable[[], None] = lambda: None,
    pool: WorkerPool | None = None,
) -> Result:
    _refuse_live([spec], "Timing a load")
    if not cold and (flag := _flag_for_calls(spec)):
        raise UsageError(f"{flag} is used only by a cold start.", "Add --cold, or leave it out.")
    if cold and spec.allocator != "default":
        raise UsageError("--allocator has no effect on a cold start.", "Leave one of them out.")
    return (measure_cold if cold else measure_load)(spec, plan, on_start, pool)


def _lab(
    specs: Sequence[ModelSpec],
    plan: Plan,
    phase: str,
    here: bool,
    isolate: bool = False,
    pool: WorkerPool | None = None,
) -> LocalLab | WorkerLab:
    for spec in specs if phase == "forward" else ():
        spec.require_runnable()
    needs = {
        "Timing a load": phase == "load",
        "python=": any(spec.python for spec in specs),
        "processes=": plan.processes is not None,
        "isolate=": isolate,
        "Code from several folders": from_several_folders(specs),
    }
    # Code named in text is imported in a worker where it can be, and leaves nothing behind here.
    # Counting stays here, where the caller's formulas are registered.
    kinds = {type(spec.source) for spec in specs}
    stays = Live in kinds or Factory not in kinds or specs[0].job != "time"
    if here and stays and not any(needs.values()):
        return LocalLab(specs)
    _refuse_live(specs, next((need for need, applies in needs.items() if applies), "This"))
    return WorkerLab(specs, phase, plan.timeout, isolate, pool)


def run(spec: ModelSpec, plan: Plan, here: bool, pool: WorkerPool | None = None) -> Result:
    """`here` asks for the caller's own process, unless a setting needs another."""
    with _lab([spec], plan, "forward", here, pool=pool) as lab:
        return measure_forward(lab, plan)


def replicas(spec: ModelSpec, plan: Plan, count: int, pool: WorkerPool | None = None) -> Result:
    _refuse_live([spec], "A replica")
    return measure_replicas(spec, plan, count, pool or WorkerPool(most_idle=0))


def _for_layers(spec: ModelSpec, job: Literal["count", "profile"]) -> ModelSpec:
    spec.require_runnable()
    if spec.runtime in ("aoti", "executorch"):
        raise UsageError(
            f"Nothing can be seen inside {spec.name}: the kernels of an "
            f"{formats.FORMATS[spec.format].title} file are compiled, and report no operators.",
            f"Give `{job}` the exported program that it was made from. `run` times it whole.",
        )
    if spec.inputs.turns > 1:
        raise UsageError(f"`{job}` takes one shape, not a range.", "Choose one size.")
    return dataclasses.replace(spec, job=job)


def count(spec: ModelSpec, plan: Plan, here: bool, pool: WorkerPool | None = None) -> Result:
    with _lab([_for_layers(spec, "count")], plan, "forward", here, pool=pool) as lab:
        return measure_counts(lab)


def profile(
    specs: Sequence[ModelSpec],
    plan: Plan,
    here: bool,
    limits: bool = False,
    isolate: bool = False,
    pool: WorkerPool | None = None,
) -> Result:
    if plan.iterations == 0:
        raise UsageError("A profile needs calls.", "Raise --iter, or leave it out.")
    specs = [_for_layers(spec, "profile") for spec in specs]
    with _lab(specs, plan, "forward", here, isolate, pool) as lab:
        return measure_profiles(lab, plan, limits)


def trace(spec: ModelSpec, tracing: Tracing, plan: Plan, here: bool) -> Result:
    check_tracing(spec, tracing)
    if tracing.data is None and not isinstance(spec.source, Config):
        spec = dataclasses.replace(spec, batch_size=tracing.batch_size)
    else:
        spec = dataclasses.replace(spec, batch_size=None)  # the loader makes the batches
    spec = dataclasses.replace(spec, job="trace", tracing=tracing)
    with _lab([spec], plan, "forward", here) as lab:
        return measure_trace(lab, plan)


def _add_profiles(result: Result, profiles: Result) -> None:
    for benchmark, profiled in zip(result.benchmarks, profiles.benchmarks, strict=True):
        benchmark.kind = "profile"
        benchmark.series += profiled.series[-1:]
        benchmark.metrics = profiled.metrics | benchmark.metrics
        for table in ("counts", "layers", "operators", "types"):
            setattr(benchmark, table, getattr(profiled, table))
    told = {notice.code for notice in result.notices}
    result.notices += [notice for notice in profiles.notices if notice.code not in told]
    add_layer_changes(result)


def _check_count(count: int) -> None:
    if not 2 <= count <= MOST_CANDIDATES:
        raise UsageError(
            f"A comparison takes 2 to {MOST_CANDIDATES} candidates, not {count}.",
            "The first is the baseline.",
        )


def _refuse_idle_settings(spec: ModelSpec, phase: str) -> None:
    """Two candidates that differ only in one of these would be called equivalent."""
    if phase == "forward" and spec.allocator != "default":
        raise UsageError("--allocator is for loads.", "Add --phase load, or leave it out.")
    if phase == "load" and (flag := _flag_for_calls(spec)):
        raise UsageError(f"{flag} has no effect on a load.", "Leave it or --phase load out.")


def compare(
    specs: Sequence[ModelSpec],
    plan: Plan,
    phase: str | None,
    here: bool,
    isolate: bool = False,
    layers: bool = False,
    pool: WorkerPool | None = None,
) -> Result:
    _check_count(len(specs))
    phase = phase or "forward"
    if phase not in ("forward", "load"):
        raise UsageError(f"Models cannot be compared on {phase!r}.", "Use forward or load.")
    if plan.iterations == 0:
        raise UsageError("A comparison needs samples.", "Raise --iter, or leave it out.")
    for spec in specs:
        _refuse_idle_settings(spec, phase)
    if phase == "load" and plan.warmup is None:
        plan = dataclasses.replace(plan, warmup=_LOAD_WARMUP)
    # Where none are given, all take the inputs of the first file that carries some.
    carriers = tuple(spec.source for spec in specs if isinstance(spec.source, ModelFile))
    specs = [
        dataclasses.replace(spec, name=name, carriers=carriers)
        for spec, name in zip(specs, distinct([spec.name for spec in specs]), strict=True)
    ]
    if layers and phase != "forward":
        raise UsageError("A load has no layers.", "Leave --layers or --phase out.")
    for spec in specs if layers else ():
        _for_layers(spec, "profile")  # refuses before anything is measured
    with _lab(specs, plan, phase, here, isolate, pool) as lab:
        result = measure_contest(lab, plan, phase)
    if layers:
        try:
            _add_profiles(result, profile(specs, plan, here, isolate=isolate))
        except (BenchmarkError, KeyboardInterrupt) as error:
            error.result = result  # type: ignore[union-attr]
            raise
    return result


def _saved(candidate: object) -> Result | None:
    """The measurement that a candidate holds, or None if it is a model."""
    if isinstance(candidate, Result):
        return candidate
    if not isinstance(candidate, str | os.PathLike) or not os.path.isfile(candidate):
        return None
    try:
        formats.detect(os.fspath(candidate))
    except UsageError as not_a_model:
        if files.looks_like_json(candidate):
            return files.read(candidate)
        try:
            return parse_logs([os.fspath(candidate)])
        except UsageError:
            if storable(candidate).lower().endswith((".log", ".txt", ".out")):
                raise
            raise not_a_model from None
    return None


def compare_if_saved(
    candidates: Sequence[object], plan: Plan, phase: str | None, layers: bool = False
) -> Result | None:
    """Compares results and logs. None if the candidates are models, which must be measured."""
    _check_count(len(candidates))
    saved = [_saved(candidate) for candidate in candidates]
    results = [result for result in saved if result is not None]
    if not results:
        return None
    if len(results) < len(candidates):
        source_of(candidates[saved.index(None)])  # a mistyped path has a plainer cause
        raise UsageError(
            "A saved measurement cannot be compared with a model.",
            "Save the model's own with `run MODEL -o FILE.json`, and compare the two files.",
        )
    labels = [
        storable(each) if isinstance(each, str | os.PathLike) else chr(ord("A") + index)
        for index, each in enumerate(candidates)
    ]
    result = compare_saved(labels, results, plan, phase)
    if layers:
        add_layer_changes(result)
    return result
