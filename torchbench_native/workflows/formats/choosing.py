"""The `formats` workflow: build, check, time cold starts, time interleaved calls, recommend."""

import contextlib
import copy
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from torchbench_native import protocol
from torchbench_native.errors import BenchmarkError, ModelError, UsageError
from torchbench_native.options import (
    ExecutorOptions,
    FormatsOptions,
    StoppingOptions,
)
from torchbench_native.processes.executors.cold import Cold
from torchbench_native.processes.executors.forked import Forked
from torchbench_native.processes.live_models import in_files
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.worker import Worker
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import COLD_START
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.rules.contenders import Contenders
from torchbench_native.sampling.rules.elimination import Elimination, ratio_between
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.ratios import Ratio
from torchbench_native.text import counted, listed, storable
from torchbench_native.workflows import cold_start, run
from torchbench_native.workflows.common import inspection
from torchbench_native.workflows.common.benchmarks import machine, once_each
from torchbench_native.workflows.compare.interleaved import Interleaving
from torchbench_native.workflows.formats import collapse, forms, kept_inputs, planning, ranking
from torchbench_native.workflows.formats.build_folder import BuildFolder
from torchbench_native.workflows.formats.building import Builder, file_names
from torchbench_native.workflows.formats.candidate import Candidate
from torchbench_native.workflows.formats.checking import Checker
from torchbench_native.workflows.formats.code_lines import code_for
from torchbench_native.workflows.formats.original import Original, Processes

# The assumed variation between instances and over time. Other load affects runtimes differently:
# ResNet-18's speeds changed by 7% and 13% from one measurement to the next.
_ALLOWANCE = 0.1
_NOT_RANKED = "Its outputs are correct, but the command was interrupted before it was ranked."


def _with_threads(candidates: Sequence[Candidate], counts: Sequence[int | None]) -> list[Candidate]:
    found = []
    for each in candidates:
        if each.error is not None or each.spec is None or len(counts) == 1:
            found.append(each)
            continue
        for count in counts:
            name = f"{each.name}, {counted(count or 0, 'thread')}"
            spec = each.spec.changed(name=name, threads=count)
            own = {"facts": copy.deepcopy(each.facts), "series": list(each.series)}
            found.append(dataclasses.replace(each, name=name, spec=spec, **own))  # type: ignore[arg-type]
    return found


def _start_cold(sound: Sequence[Candidate], worker: Worker, count: int | None) -> list[Notice]:
    """Times cold starts, and adds the series and peak memory (or an error) to each candidate.

    Timing starts after `import torch`. Everything before that is the same for all forms, and its
    noise would hide their differences.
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
        history = None
        if len(sound) == 1:
            result = run.measure(executor, options)
        else:
            may_win = [index for index, each in enumerate(sound) if not each.facts.held_back]
            turns = Interleaving(executor, options, Elimination(options, may_win))
            result, history = turns.measure(), turns.history
    for benchmark, candidate in zip(result.benchmarks, sound, strict=True):
        benchmark.conversion = candidate.facts
        benchmark.series += candidate.series
        benchmark.metrics["peak_bytes"] = candidate.peak_bytes

    def ratio_of(form: int, other: int) -> Ratio:
        return ratio_between(history, form, other) if history else Ratio(0, 0)

    allowance = 0 if options.processes else _ALLOWANCE
    ranking.rank_steady(result.benchmarks, ratio_of, options.margin, allowance)
    ranking.rank_cold(result.benchmarks)
    return result


def _sound(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Returns the candidates without an error. Raises if the original has one."""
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
            culprit.error = f"It fails when interleaved with the other forms: {error}"
            sound = _sound(sound)


def _notices(sound: Sequence[Candidate], examples: protocol.StoredExamples) -> list[Notice]:
    notices = []
    if examples.is_one_class and any(each.facts.lossy for each in sound):
        message = (
            "The original gave the same top class for every example, so top-1 agreement means "
            "little."
        )
        advice = "Give more varied --data, or leave --metric out."
        notices.append(Notice("one_class", message, advice))
    if sound[0].facts.inputs_checked < 2:
        message = "No second input could be made that the model accepts, so only one was checked."
        notices.append(Notice("one_input", message, "Give inputs whose values are not all equal."))
    if flat := [each.name for each in sound if each.facts.flat]:
        message = f"These forms take and return plain tensors, by position: {listed(flat, 10)}."
        advice = "Other arguments are fixed, and other outputs, such as a cache, are dropped."
        notices.append(Notice("flat_interface", message, advice))
    if lossy := [each.name for each in sound if each.facts.lossy and not each.facts.on_data]:
        message = (
            f"These lower-precision forms were checked only on random inputs: {listed(lossy, 10)}."
        )
        advice = "Their accuracy on real inputs is unknown, so none is recommended. Give --data."
        notices.append(Notice("no_real_data", message, advice))
    return notices


def _unranked(candidate: Candidate, original: ModelSpec, why: str) -> Benchmark:
    benchmark = Benchmark(
        candidate.name, {"format": "unknown"}, [], workload=original.workload.name
    )
    benchmark.error, benchmark.conversion = storable(why), candidate.facts
    benchmark.settings["original"] = original.name
    return benchmark


@contextlib.contextmanager
def _keeping_finished(
    checked: Sequence[Candidate], original: ModelSpec, keep: str | None
) -> Iterator[None]:
    """Context manager that attaches the forms checked so far to an interruption, as its result."""
    try:
        yield
    except KeyboardInterrupt as stop:
        benchmarks = []
        for each in checked:
            benchmarks.append(_unranked(each, original, each.error or _NOT_RANKED))
            if keep and each.facts.file and not each.error:
                benchmarks[-1].model["path"] = storable(os.path.join(keep, each.facts.file))
        stop.result = Result(benchmarks, machine()) if benchmarks else None  # type: ignore[attr-defined]
        raise


def _build_and_check(
    planned: Sequence[Candidate], builder: Builder, checker: Checker, checked: list[Candidate]
) -> None:
    for each in planned:
        candidate = each if each.error else builder.make(each.form.name, each.family)
        try:
            if candidate.error is None:
                checker.check(candidate)
        except BenchmarkError as error:
            if not checked and isinstance(error, UsageError) and error.advice:
                raise  # the user's metric, or data, is at fault
            candidate.error = error.cause
        checked.append(candidate)
        _sound(checked)


def compare_formats(
    spec: ModelSpec,
    options: StoppingOptions,
    asked: FormatsOptions,
    threads: Sequence[int | None],
    tell: Callable[[str], None] = lambda _line: None,
) -> Result:
    only = forms.chosen(asked.only, forms.all_forms(), "--only")
    asked = dataclasses.replace(
        asked, only=only, also=forms.chosen(asked.also, forms.EXTRAS, "--also")
    )
    planning.check_request(spec, options, asked)
    for count in threads:
        ExecutorOptions(threads=count)  # refuses a bad count before anything is built
    provider = asked.provider if spec.runtime.takes_provider else None
    spec = spec.changed(provider=provider)
    try:
        return _choose(spec, options, asked, threads, tell, [])
    except collapse.Collapse as found:  # compiled forms have their thread count built in
        tell(f"Starting again with {counted(found.threads, 'thread')}, which is faster")
        return _choose(spec, options, asked, [found.threads], tell, [found.notice])


def _choose(
    spec: ModelSpec,
    options: StoppingOptions,
    asked: FormatsOptions,
    threads: Sequence[int | None],
    tell: Callable[[str], None],
    notices: list[Notice],
) -> Result:
    """Runs the workflow. Raises Collapse if the default thread count turns out to be too high."""
    spec, keep, may_use_fewer = spec.changed(threads=threads[0]), asked.keep, [*threads] == [None]
    with contextlib.ExitStack() as undo:
        pool = WorkerPool(shares_imports=True)
        # An idle worker owns the scratch folder, because it cleans up even if this process is
        # killed.
        scratch = os.path.join(undo.enter_context(pool.bare(spec, None)).folder, "formats")
        os.mkdir(scratch)
        folder = undo.enter_context(BuildFolder(keep or scratch, scratch, lasts=bool(keep)))
        spec = in_files(spec, scratch)
        if callable(asked.metric):  # the function may be pickled by reference to its module
            spec = spec.changed(search_path=tuple(map(os.path.abspath, sys.path)))
        folder.refuse_to_overwrite(file_names(asked, str(spec.source.format.form)), spec.files)
        undo.enter_context(pool)
        plain = undo.enter_context(pool.bare(spec, options.timeout))
        plain.start_torch()
        inspection.inspect(spec)
        # Every build would otherwise import the compiler for itself.
        exports = any(form.name == "export" for form in forms.with_their_sources(asked.only))
        processes = Processes(pool, spec.changed(compile=exports), options.timeout)
        original = Original(spec, asked, processes, scratch)
        if may_use_fewer and original.conditions["threads"] > 1:
            collapse.check(original.spec, options.timeout, pool)
        builder = Builder(original, len(threads) > 1, processes, folder, tell)
        checker, checked = Checker(original, asked, processes, tell), list[Candidate]()
        planned, of_the_plan = planning.plan(original, asked)
        undo.enter_context(_keeping_finished(checked, spec, keep))
        _build_and_check(planned, builder, checker, checked)
        candidates = _with_threads(checked, threads)
        undo.callback(builder.discard_unsound, candidates)
        tell("Timing cold starts")
        notices += of_the_plan + _start_cold(_sound(candidates), plain, asked.starts)
        tell("Timing calls")
        result = _time_survivors(_sound(candidates), options, pool)
        if may_use_fewer:
            collapse.check(original.spec, options.timeout, pool, result.benchmarks[0])
        sound = _sound(candidates)
        for each in sound:
            if each.facts.recommended and each.spec and each.spec.runtime_options.compile:
                tell(f"Compiling {each.name} for other shapes")
                checker.check_shapes(each)
        if keep:
            kept_inputs.keep(folder.folder, sound, original, builder.identity)
    for benchmark, candidate in zip(result.benchmarks, sound, strict=True):
        benchmark.settings["original"] = spec.name
        candidate.facts.code = code_for(candidate, benchmark, original, keep)
        if file := candidate.facts.file:
            benchmark.model["path"] = storable(os.path.join(keep, file)) if keep else None
    result.benchmarks += [_unranked(each, spec, each.error) for each in candidates if each.error]
    notices += original.examined.notices + _notices(sound, original.to_check_on(False).stored)
    result.notices = once_each(notices + result.notices)
    return result
