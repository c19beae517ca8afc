"""The whole of `formats`: build, check, start cold, time in turns, rank."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import random
import tempfile
from collections.abc import Callable, Sequence

from torchbench_native.errors import BenchmarkError, ModelError, UsageError
from torchbench_native.measure.formats import ranking
from torchbench_native.measure.formats.building import Builder, Candidate
from torchbench_native.measure.formats.recipes import ORIGINALS, Wishes
from torchbench_native.measure.formats.shelf import Shelf
from torchbench_native.measure.formats.starting import start_cold
from torchbench_native.measure.forward import measure_forward
from torchbench_native.measure.interleave import Contest
from torchbench_native.measure.labs import WorkerLab
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.trial import once_each
from torchbench_native.models import inspection
from torchbench_native.models.spec import Live, ModelSpec, check_limits, whole_number
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted, listed, storable

_MOST_STARTS = 1000


def _with_threads(candidates: Sequence[Candidate], counts: Sequence[int | None]) -> list[Candidate]:
    found = []
    for each in candidates:
        for count in counts if each.error is None and len(counts) > 1 else ():
            assert each.spec is not None and count is not None
            name = f"{each.name}, {counted(count, 'thread')}"
            spec = dataclasses.replace(each.spec, name=name, threads=count)
            found.append(Candidate(name, spec, copy.deepcopy(each.facts), list(each.series)))
        found += [each] * (each.error is not None or len(counts) == 1)
    return found


def _time(sound: Sequence[Candidate], plan: Plan, pool: WorkerPool) -> Result:
    specs = [each.spec for each in sound if each.spec]
    with WorkerLab(specs, "forward", plan.timeout, pool=pool) as lab:
        # Only on request, since torch.compile would compile again in each process.
        lab.new_processes = lab.new_instances = plan.processes is not None
        if len(specs) == 1:
            result, logs = measure_forward(lab, plan), [[0.0]]
        else:
            contest = Contest(lab, plan, "forward", random.Random(), check_outputs=False)
            result = contest.measure()
            logs = [[0.0] * len(contest.replicates[0]), *contest.replicates]
    for benchmark, candidate in zip(result.benchmarks, sound, strict=True):
        benchmark.kind, benchmark.conversion = "form", candidate.facts
        benchmark.series += candidate.series
        benchmark.metrics["peak_bytes"] = candidate.peak_bytes
    ranking.rank_steady(result.benchmarks, logs, plan.margin)
    ranking.rank_cold(result.benchmarks)
    return result


def _time_those_that_last(candidates: Sequence[Candidate], plan: Plan, pool: WorkerPool) -> Result:
    while True:
        sound = [each for each in candidates if each.error is None]
        try:
            return _time(sound, plan, pool)
        except BenchmarkError as error:
            named = (each for each in sound if error.cause.startswith(f"{each.name} "))
            culprit = max(named, key=lambda each: len(each.name), default=sound[0])
            if culprit is sound[0]:
                raise
            culprit.error = f"It fails while it takes turns with the others: {error}"


def _cautions(sound: Sequence[Candidate]) -> list[Notice]:
    notices = []
    if sound[0].facts.inputs_checked < 2:
        message = "No second input could be made that the model accepts, so only one was checked."
        notices.append(Notice("one_input", message, "Give inputs whose values are not all equal."))
    if flat := [each.name for each in sound if each.facts.flat]:
        message = f"These take and return only the model's tensors, in order: {listed(flat, 10)}."
        advice = "Other arguments are fixed, and other outputs, such as a cache, are dropped."
        notices.append(Notice("flat_interface", message, advice))
    return notices


def _require_sound(original: Candidate) -> None:
    if original.error is not None:
        raise ModelError(f"The original cannot serve as the baseline. {original.error}")


def _check(spec: ModelSpec, plan: Plan, wishes: Wishes, starts: int | None) -> None:
    spec.require_runnable()
    if spec.format not in ORIGINALS:
        raise UsageError(
            f"{spec.name} cannot be turned into anything else: its format is {spec.format}.",
            "Name the eager model, the export or the TorchScript file that it was made from.",
        )
    if spec.inputs.turns > 1:
        raise UsageError("`formats` takes one shape, not a range.", "Choose one size.")
    if plan.iterations == 0:
        raise UsageError("A ranking needs samples.", "Raise --iter, or leave it out.")
    if starts is not None:
        whole_number("starts", starts, 1, _MOST_STARTS)
    for count in wishes.threads:
        check_limits(threads=count)
    if wishes.tolerance is not None and not 0 < wishes.tolerance < 1:
        raise UsageError("The tolerance must lie between 0 and 100%.", "Try 1%.")


def compare_formats(
    spec: ModelSpec,
    plan: Plan,
    wishes: Wishes,
    keep: str | os.PathLike[str] | None = None,
    starts: int | None = None,
    tell: Callable[[str], None] = lambda _line: None,
) -> Result:
    _check(spec, plan, wishes, starts)
    with contextlib.ExitStack() as undo:
        scratch = undo.enter_context(tempfile.TemporaryDirectory(prefix="torchbench-formats-"))
        shelf = undo.enter_context(Shelf(keep or scratch, lasts=bool(keep)))
        if isinstance(spec.source, Live) or (spec.inputs.given and not spec.inputs.from_text):
            from torchbench_native.measure.formats import live

            spec = live.in_files(spec, scratch)
        pool = undo.enter_context(WorkerPool(shares_imports=True))
        plain = undo.enter_context(pool.bare(spec, plan.timeout))
        plain.start_torch()
        compiles = "export" in wishes.with_their_sources()
        # Every build would otherwise import the compiler for itself.
        with pool.lend([dataclasses.replace(spec, compile=compiles)], plan.timeout) as loan:
            inspection.inspect(spec)
            builder = Builder(spec, wishes, loan, shelf, scratch, tell)
            candidates = _with_threads(builder.candidates(), wishes.threads)
        undo.callback(builder.discard_unsound, candidates)
        _require_sound(candidates[0])
        tell("Timing cold starts")
        cold = start_cold([each for each in candidates if each.error is None], plain, starts)
        _require_sound(candidates[0])
        tell("Timing calls")
        result = _time_those_that_last(candidates, plan, pool)
    sound = [each for each in candidates if each.error is None]
    for benchmark in result.benchmarks:
        benchmark.settings["original"] = spec.name
        if benchmark.conversion and benchmark.conversion.file:
            benchmark.model["path"] = keep and storable(
                os.path.join(keep, benchmark.conversion.file)
            )
    result.benchmarks += [
        Benchmark(
            each.name, {"format": "unknown"}, [], error=storable(each.error), conversion=each.facts
        )
        for each in candidates
        if each.error is not None
    ]
    result.notices = once_each([*builder.notices, *_cautions(sound), *cold, *result.notices])
    return result
