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
from torchbench_native.measure.cold import ColdStarts
from torchbench_native.measure.formats import ranking
from torchbench_native.measure.formats.building import Builder, Candidate
from torchbench_native.measure.formats.recipes import ORIGINALS, Wishes
from torchbench_native.measure.formats.shelf import Shelf
from torchbench_native.measure.forward import measure_forward
from torchbench_native.measure.interleave import Contest
from torchbench_native.measure.labs import WorkerLab
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.trial import keeping_partial, once_each
from torchbench_native.measure.workers import Worker
from torchbench_native.models import inspection
from torchbench_native.models.spec import LIMITS, Live, ModelSpec, whole_number
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.text import counted, listed, storable

# Every form starts once. Those that might be the quickest then start again.
_STARTS_OF_A_CONTENDER, _MOST_CONTENDERS, _CONTENDING = 3, 3, 1.5
_MOST_STARTS = 1000
_AFTER_IMPORT = ("format_import", "device_start", "load", "first_forward")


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


def _after_import(starts: ColdStarts) -> list[float]:
    """What comes before is the same for all, and its noise would drown their differences."""
    return [sum(start.get(phase, 0) for phase in _AFTER_IMPORT) for start in starts.starts]


def _start_cold(
    candidates: Sequence[Candidate], worker: Worker, count: int | None
) -> dict[str, Result]:
    worker.wait_until_ready()
    starts = {each.name: ColdStarts(each.spec, worker) for each in candidates if each.spec}
    for done in range(count or _STARTS_OF_A_CONTENDER):
        turns = [each for each in candidates if each.error is None]
        if done and count is None:
            times = {each.name: min(_after_import(starts[each.name])) for each in turns}
            turns = [each for each in turns if times[each.name] < _CONTENDING * min(times.values())]
            turns = sorted(turns, key=lambda each: times[each.name])[:_MOST_CONTENDERS]
        for each in random.SystemRandom().sample(turns, len(turns)):
            try:
                starts[each.name].sample()
            except BenchmarkError as error:
                each.error = f"It fails in a new process: {error}"
                worker.tidy()
    results = {}
    for each in (each for each in candidates if each.error is None):
        results[each.name] = starts[each.name].result()
        runs = [Run(i, samples=[ns]) for i, ns in enumerate(_after_import(starts[each.name]))]
        kept = ("cold_start", "first_forward", "second_forward")
        each.series.append(Series("after_import", "ns", runs))
        each.series += [s for s in results[each.name].benchmarks[0].series if s.phase in kept]
    return results


def _time(sound: Sequence[Candidate], plan: Plan, pool: WorkerPool) -> Result:
    specs = [each.spec for each in sound if each.spec]
    with WorkerLab(specs, "forward", plan.timeout, pool=pool) as lab:
        if len(specs) == 1:
            result, logs = measure_forward(lab, plan), [[0.0]]
        else:
            contest = Contest(lab, plan, "forward", random.Random(), check_outputs=False)
            with keeping_partial(contest.result):
                contest.run()
            result = contest.result()
            logs = [[0.0] * len(contest.replicates[0]), *contest.replicates]
    for benchmark, candidate in zip(result.benchmarks, sound, strict=True):
        benchmark.conversion = candidate.facts
        benchmark.series += candidate.series
    ranking.rank_steady(result.benchmarks, logs, plan.margin)
    ranking.rank_cold(result.benchmarks)
    return result


def _cautions(sound: Sequence[Candidate], cold: dict[str, Result]) -> list[Notice]:
    notices = []
    if sound[0].facts.inputs_checked < 2:
        message = "No second input could be made that the model accepts, so only one was checked."
        notices.append(Notice("one_input", message, "Give inputs whose values are not all equal."))
    if flat := [each.name for each in sound if each.facts.flat]:
        message = f"These take and return only the model's tensors, in order: {listed(flat, 10)}."
        advice = "Other arguments are fixed, and other outputs, such as a cache, are dropped."
        notices.append(Notice("flat_interface", message, advice))
    for code in ("not_evicted", "eviction_unverified"):
        notices += [n for each in cold.values() for n in each.notices if n.code == code][:1]
    return notices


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
    for count in filter(lambda count: count is not None, wishes.threads):
        whole_number("threads", count, *LIMITS["threads"])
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
        shelf = undo.enter_context(Shelf(keep or scratch))
        if isinstance(spec.source, Live) or (spec.inputs.given and not spec.inputs.from_text):
            from torchbench_native.measure.formats import live

            spec = live.in_files(spec, scratch)
        pool = undo.enter_context(WorkerPool(shares_imports=True))
        compiles = not wishes.forms or set(wishes.forms) - {
            "traced",
            "frozen",
            "lite",
            "flatbuffer",
        }
        # Every build would otherwise import the compiler for itself.
        with pool.lend([dataclasses.replace(spec, compile=bool(compiles))], plan.timeout) as loan:
            inspection.inspect(spec)
            builder = Builder(spec, wishes, loan.ready(), shelf, scratch, tell)
            candidates = _with_threads(builder.candidates(), wishes.threads)
        tell("Timing cold starts")
        with pool.bare(spec, plan.timeout) as worker:
            cold = _start_cold([each for each in candidates if each.error is None], worker, starts)
        if candidates[0].error is not None:
            raise ModelError(f"{spec.name} fails its own check. {candidates[0].error}")
        sound = [each for each in candidates if each.error is None]
        tell("Timing calls")
        result = _time(sound, plan, pool)
    for benchmark in result.benchmarks:
        benchmark.metrics["peak_bytes"] = (
            cold[benchmark.name].benchmarks[0].metrics.get("peak_bytes")
        )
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
    result.notices = once_each([*builder.notices, *_cautions(sound, cold), *result.notices])
    return result
