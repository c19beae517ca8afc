"""The whole of `formats`: build, check, start cold, time in turns, rank."""

import contextlib
import copy
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torchbench_native.errors import BenchmarkError, ModelError, UsageError
from torchbench_native.models.diagnosis import gist
from torchbench_native.options import ExecutorOptions, FormatsOptions, StoppingOptions
from torchbench_native.processes.executors.cold import Cold
from torchbench_native.processes.executors.forked import Forked
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.worker import Worker
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.pairings import rounds_of
from torchbench_native.sampling.rules.contenders import Contenders
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.sources.live import Live, inputs_saved_in
from torchbench_native.spec import COLD_START, ModelSpec
from torchbench_native.stats.paired import typical_ratio
from torchbench_native.stats.ratios import Ratio
from torchbench_native.text import counted, listed, storable
from torchbench_native.workflows import cold_start, inspection, run
from torchbench_native.workflows.benchmarks import machine, once_each
from torchbench_native.workflows.compare.interleaved import Interleaving
from torchbench_native.workflows.formats import ranking
from torchbench_native.workflows.formats.build_folder import BuildFolder
from torchbench_native.workflows.formats.building import Builder, Candidate
from torchbench_native.workflows.formats.forms import EXTRAS, all_forms, chosen, with_their_sources

_NOT_RANKED = "Its outputs are right. The command was interrupted before it was ranked."


def _in_files(spec: ModelSpec, folder: str) -> ModelSpec:
    """The caller's own model and inputs, where new processes can open them."""
    inputs, changes = spec.work.inputs, dict[str, Any]()
    try:
        if isinstance(spec.source, Live):
            source = spec.source.saved_in(folder)
            changes |= {"source": source, "runtime": source.usual_runtime, "allow_pickle": True}
        if inputs.given and not inputs.from_text:
            changes["inputs"] = inputs_saved_in(folder, inputs)
    except Exception as error:
        cause = f"{spec.name} or its inputs cannot be sent to a new process ({gist(error)})."
        advice = "Name what builds it: file.py:callable or package.module:callable."
        raise UsageError(cause, advice) from error
    if changes:
        changes["search_path"] = tuple(map(os.path.abspath, sys.path))
    return spec.changed(**changes)


def _with_threads(candidates: Sequence[Candidate], counts: Sequence[int | None]) -> list[Candidate]:
    found = []
    for each in candidates:
        if each.error is not None or each.spec is None or len(counts) == 1:
            found.append(each)
            continue
        for count in counts:
            name = f"{each.name}, {counted(count or 0, 'thread')}"
            spec = each.spec.changed(name=name, threads=count)
            found.append(Candidate(name, spec, copy.deepcopy(each.facts), list(each.series)))
    return found


def _start_cold(sound: Sequence[Candidate], worker: Worker, count: int | None) -> list[Notice]:
    """Adds its series and the peak memory to each candidate, or else an error.

    From the end of `import torch`: what comes before is the same for all, and its noise would
    drown their differences.
    """
    specs = [each.spec.changed(workload=COLD_START) for each in sound if each.spec]
    executor, rule = Cold(specs, worker, after_import=True), Contenders(count, worker.tidy)
    sample(History(executor), rule, WarmUp(0))
    notices: dict[str, Notice] = {}
    for candidate, sampler in zip(sound, executor.samplers, strict=True):
        if sampler in rule.failed:
            candidate.error = f"It fails in a new process: {rule.failed[sampler]}"
            continue
        candidate.series.append(cold_start.series_of(sampler, "cold_start", "after_import"))
        for phase in ("first_forward", "second_forward"):
            candidate.series.append(cold_start.series_of(sampler, phase))
        candidate.peak_bytes = cold_start.peak_bytes(sampler)
        notices |= {each.code: each for each in cold_start.eviction_notices(sampler)}
    return list(notices.values())


def _time(sound: Sequence[Candidate], options: StoppingOptions, pool: WorkerPool) -> Result:
    with Forked([each.spec for each in sound if each.spec], options.timeout, pool) as executor:
        # Only on request, since torch.compile would compile again in each process.
        executor.new_processes = executor.new_instances = options.processes is not None
        if len(sound) == 1:
            result, turns = run.measure(executor, options), None
        else:
            result = (turns := Interleaving(executor, options, ranks_forms=True)).measure()
    for benchmark, candidate in zip(result.benchmarks, sound, strict=True):
        benchmark.kind, benchmark.conversion = "form", candidate.facts
        benchmark.series += candidate.series
        benchmark.metrics["peak_bytes"] = candidate.peak_bytes

    def ratio_of(form: int, other: int) -> Ratio:
        if turns is None:
            return Ratio(0, 0)
        rounds = rounds_of(turns.history.complete, other, form)
        return typical_ratio(rounds).ratio(turns.alpha(len(sound) - 1))

    ranking.rank_steady(result.benchmarks, ratio_of, options.margin)
    ranking.rank_cold(result.benchmarks)
    return result


def _sound(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those without an error, of which the original must be one."""
    if candidates[0].error is not None:
        raise ModelError(f"The original cannot serve as the baseline. {candidates[0].error}")
    return [each for each in candidates if each.error is None]


def _time_survivors(sound: list[Candidate], options: StoppingOptions, pool: WorkerPool) -> Result:
    while True:
        try:
            return _time(sound, options, pool)
        except BenchmarkError as error:
            if not (culprit := next((e for e in sound[1:] if e.name == error.model_name), None)):
                raise
            culprit.error = f"It fails while it takes turns with the others: {error}"
            sound = _sound(sound)


def _notices(sound: Sequence[Candidate]) -> list[Notice]:
    notices = []
    if sound[0].facts.inputs_checked < 2:
        message = "No second input could be made that the model accepts, so only one was checked."
        notices.append(Notice("one_input", message, "Give inputs whose values are not all equal."))
    if flat := [each.name for each in sound if each.facts.flat]:
        message = f"These take and return only the model's tensors, in order: {listed(flat, 10)}."
        advice = "Other arguments are fixed, and other outputs, such as a cache, are dropped."
        notices.append(Notice("flat_interface", message, advice))
    return notices


def _check(spec: ModelSpec, options: StoppingOptions, tolerance: float | None) -> None:
    spec.require_runnable()
    if (kind := spec.source.format).form is None:
        cause = f"{spec.name} cannot be turned into anything else: its format is {kind.name}."
        advice = "Name the eager model, the export or the TorchScript file that it was made from."
        raise UsageError(cause, advice)
    if spec.runtime_options.method and kind.form != "eager":
        raise UsageError("`formats` takes --method only for an eager model.", "Name that one.")
    if spec.work.inputs.turns > 1:
        raise UsageError("`formats` takes one shape, not a range.", "Choose one size.")
    if options.iterations == 0:
        raise UsageError("A ranking needs samples.", "Raise --iter, or leave it out.")
    if tolerance is not None and not 0 < tolerance < 1:
        raise UsageError("The tolerance must lie between 0 and 100%.", "Try 1%.")


def _unranked(candidate: Candidate, original: ModelSpec, why: str) -> Benchmark:
    benchmark = Benchmark(candidate.name, {"format": "unknown"}, [], kind="form")
    benchmark.error, benchmark.conversion = storable(why), candidate.facts
    benchmark.settings["original"] = original.name
    return benchmark


@contextlib.contextmanager
def _keeping_finished(builder: Builder, original: ModelSpec, keep: str | None) -> Iterator[None]:
    """After an interruption, the result has the forms that were built and checked."""
    try:
        yield
    except KeyboardInterrupt as stop:
        benchmarks = []
        for each in builder.checked:
            benchmarks.append(_unranked(each, original, each.error or _NOT_RANKED))
            if keep and each.facts.file and not each.error:
                benchmarks[-1].model["path"] = storable(os.path.join(keep, each.facts.file))
        stop.result = Result(benchmarks, machine()) if benchmarks else None  # type: ignore[attr-defined]
        raise


def compare_formats(
    spec: ModelSpec,
    options: StoppingOptions,
    asked: FormatsOptions,
    threads: Sequence[int | None],
    tell: Callable[[str], None] = lambda _line: None,
) -> Result:
    only, also = chosen(asked.only, all_forms(), "--only"), chosen(asked.also, EXTRAS, "--also")
    asked, keep = dataclasses.replace(asked, only=only, also=also), asked.keep
    _check(spec, options, asked.tolerance)
    for count in threads:
        ExecutorOptions(threads=count)  # refuses a bad count before anything is built
    spec = spec.changed(threads=threads[0])
    with contextlib.ExitStack() as undo:
        pool = WorkerPool(shares_imports=True)
        # A worker deletes its folder even when this process is killed, so an idle one holds ours.
        scratch = os.path.join(undo.enter_context(pool.bare(spec, None)).folder, "formats")
        os.mkdir(scratch)
        folder = undo.enter_context(BuildFolder(keep or scratch, scratch, lasts=bool(keep)))
        spec = _in_files(spec, scratch)
        undo.enter_context(pool)
        plain = undo.enter_context(pool.bare(spec, options.timeout))
        plain.start_torch()
        compiles = any(form.name == "export" for form in with_their_sources(only))
        # Every build would otherwise import the compiler for itself.
        with pool.fork_server([spec.changed(compile=compiles)], options.timeout) as server:
            inspection.inspect(spec)
            builder = Builder(spec, asked, len(threads) > 1, server, folder, scratch, tell)
            undo.enter_context(_keeping_finished(builder, spec, keep))
            candidates = _with_threads(builder.candidates(), threads)
        undo.callback(builder.discard_unsound, candidates)
        sound = _sound(candidates)
        tell("Timing cold starts")
        cold = _start_cold(sound, plain, asked.starts)
        sound = _sound(candidates)
        tell("Timing calls")
        result = _time_survivors(sound, options, pool)
    for benchmark in result.benchmarks:
        benchmark.settings["original"] = spec.name
        if benchmark.conversion and (file := benchmark.conversion.file):
            benchmark.model["path"] = storable(os.path.join(keep, file)) if keep else None
    result.benchmarks += [_unranked(each, spec, each.error) for each in candidates if each.error]
    result.notices = once_each(builder.notices + _notices(_sound(sound)) + cold + result.notices)
    return result
