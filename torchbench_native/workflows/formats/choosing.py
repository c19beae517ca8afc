"""The whole of `formats`: build, check, start cold, time in turns, recommend."""

import contextlib
import copy
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence

from torchbench_native.errors import BenchmarkError, ModelError, UsageError
from torchbench_native.options import (
    INSTANCE_MARGIN,
    ExecutorOptions,
    FormatsOptions,
    SourceOptions,
    StoppingOptions,
)
from torchbench_native.processes.executors.cold import Cold
from torchbench_native.processes.executors.forked import Forked
from torchbench_native.processes.live_models import in_files
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.worker import Worker
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.forms import Deployment
from torchbench_native.sampling.history import History
from torchbench_native.sampling.loop import sample
from torchbench_native.sampling.rules.contenders import Contenders
from torchbench_native.sampling.rules.elimination import Elimination, ratio_between
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.sources.factory import Factory
from torchbench_native.spec import COLD_START, ModelSpec
from torchbench_native.stats.ratios import Ratio
from torchbench_native.text import counted, listed, storable
from torchbench_native.workflows import cold_start, inspection, run
from torchbench_native.workflows.benchmarks import machine, once_each
from torchbench_native.workflows.compare.interleaved import Interleaving
from torchbench_native.workflows.formats import forms, ranking
from torchbench_native.workflows.formats.build_folder import BuildFolder
from torchbench_native.workflows.formats.building import Builder, file_names
from torchbench_native.workflows.formats.candidate import Candidate
from torchbench_native.workflows.formats.checking import Checker
from torchbench_native.workflows.formats.original import Original, Processes

_METRICS = ("cosine", "top1", "relative")
_NOT_RANKED = "Its outputs are right. The command was interrupted before it was ranked."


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
        history = None
        if len(sound) == 1:
            result = run.measure(executor, options)
        else:
            may_win = [index for index, each in enumerate(sound) if not each.facts.held_back]
            turns = Interleaving(executor, options, Elimination(options, may_win))
            result, history = turns.measure(), turns.history
    for benchmark, candidate in zip(result.benchmarks, sound, strict=True):
        benchmark.kind, benchmark.conversion = "form", candidate.facts
        benchmark.series += candidate.series
        benchmark.metrics["peak_bytes"] = candidate.peak_bytes

    def ratio_of(form: int, other: int) -> Ratio:
        return ratio_between(history, form, other) if history else Ratio(0, 0)

    allowance = 0 if options.processes else INSTANCE_MARGIN
    ranking.rank_steady(result.benchmarks, ratio_of, options.margin, allowance)
    ranking.mark_unbeaten(result.benchmarks, options.margin)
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
    if lossy := [each.name for each in sound if each.facts.lossy and not each.facts.on_data]:
        message = (
            f"These lose precision, and were checked on random inputs alone: {listed(lossy, 10)}."
        )
        advice = "That says little about real inputs. Give some with --data."
        notices.append(Notice("no_real_data", message, advice))
    return notices


def _check(spec: ModelSpec, options: StoppingOptions, asked: FormatsOptions) -> None:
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
    if asked.tolerance is not None and not 0 < asked.tolerance < 1:
        raise UsageError("The tolerance must lie between 0 and 100%.", "Try 1%.")
    if not forms.is_torchs(kind.form) and spec.runtime.name != kind.form:
        raise UsageError("`formats` tries every runtime that it can.", "Leave --runtime out.")
    if asked.examples and spec.work.data is None:
        raise UsageError("--examples counts those of --data.", "Add that, or leave it out.")
    if asked.metric not in (None, *_METRICS):
        if Factory.recognise(asked.metric, SourceOptions()) is None:
            advice = f"Use {', '.join(_METRICS)}, or name your own function as file.py:NAME."
            raise UsageError(f"{asked.metric!r} is no metric.", advice)
    elif asked.min_agreement > 1:
        cause = f"--min-agreement is {asked.min_agreement:g}, and no agreement is above 1."
        raise UsageError(cause, "Write it as 0.99 or 99%.")


def _unranked(candidate: Candidate, original: ModelSpec, why: str) -> Benchmark:
    benchmark = Benchmark(candidate.name, {"format": "unknown"}, [], kind="form")
    benchmark.error, benchmark.conversion = storable(why), candidate.facts
    benchmark.settings["original"] = original.name
    return benchmark


@contextlib.contextmanager
def _keeping_finished(
    checked: Sequence[Candidate], original: ModelSpec, keep: str | None
) -> Iterator[None]:
    """After an interruption, the result has the forms that were built and checked."""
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


def _plan(original: Original, asked: FormatsOptions) -> tuple[list[Candidate], list[Notice]]:
    """The forms to try, the original first. One that was asked for and lacks a package is out."""
    every, own, planned = forms.all_forms(), original.form, list[Candidate]()
    not_installed: dict[str, str] = {}
    for family in forms.families(asked.also):
        for form in (every[name] for name in dict.fromkeys([own, *(asked.only or every)])):
            if not forms.can_be_made(form, family, own):
                continue
            candidate = Candidate(" ".join([form.name, *family]), form, family)
            needs = forms.packages_for(form, family, own)
            if missing := [each for each in needs if each not in original.examined.installed]:
                line = f"pip install {' '.join(dict.fromkeys(missing))}"
                candidate.error = f"It needs `{line}`."
                if not asked.only and (not family or form.name in not_installed):
                    not_installed.setdefault(form.name, f"{form.name} (`{line}`)")
                    continue
            planned.append(candidate)
    notices = []
    if not_installed:
        message = f"Not installed, and so not tried: {', '.join(not_installed.values())}."
        notices.append(Notice("not_installed", message))
    tried = {word for each in planned for word in (each.form.name, *each.family)}
    if idle := [each for each in (*asked.only, *asked.also) if each not in (*tried, "eager")]:
        message = f"{listed(idle)}: no such form can be made from {original.spec.name}."
        notices.append(Notice("ignored_flag", message, "Name the eager model that it came from."))
    return planned, notices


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


def _code_for(
    candidate: Candidate, benchmark: Benchmark, original: Original, keep: str | None
) -> str | None:
    """None if its file is gone when the command ends."""
    spec, usage = candidate.spec, candidate.form.usage
    assert spec is not None and usage is not None
    path = spec.source.name if spec.source.file and original.form != "eager" else ""
    if candidate.facts.file and not keep:
        return None
    if candidate.facts.file or spec.source.file != original.spec.source.file:
        path = os.path.join(keep or "", candidate.facts.file or os.path.basename(path))
    examined, settings = original.examined, benchmark.settings
    is_flat = candidate.facts.flat or not forms.is_torchs(candidate.form.name)
    how = Deployment(
        os.path.expanduser(path),
        settings["threads"],
        settings["torch"],
        examined.input_names if is_flat else examined.parameters,
        candidate.family,
        original.device,
        settings.get("provider"),
        spec.runtime_options.dynamic,
    )
    return storable("\n".join(usage(how)))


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
    _check(spec, options, asked)
    for count in threads:
        ExecutorOptions(threads=count)  # refuses a bad count before anything is built
    spec, keep = spec.changed(threads=threads[0]), asked.keep
    with contextlib.ExitStack() as undo:
        pool = WorkerPool(shares_imports=True)
        # A worker deletes its folder even when this process is killed, so an idle one holds ours.
        scratch = os.path.join(undo.enter_context(pool.bare(spec, None)).folder, "formats")
        os.mkdir(scratch)
        folder = undo.enter_context(BuildFolder(keep or scratch, scratch, lasts=bool(keep)))
        spec = in_files(spec, scratch)
        folder.refuse_to_overwrite(file_names(asked, str(spec.source.format.form)), spec.files)
        undo.enter_context(pool)
        plain = undo.enter_context(pool.bare(spec, options.timeout))
        plain.start_torch()
        inspection.inspect(spec)
        # Every build would otherwise import the compiler for itself.
        exports = any(form.name == "export" for form in forms.with_their_sources(only))
        processes = Processes(pool, spec.changed(compile=exports), options.timeout)
        original = Original(spec, asked, processes, scratch)
        builder = Builder(original, len(threads) > 1, processes, folder, tell)
        checker, checked = Checker(original, asked, processes, tell), list[Candidate]()
        planned, notices = _plan(original, asked)
        undo.enter_context(_keeping_finished(checked, spec, keep))
        _build_and_check(planned, builder, checker, checked)
        candidates = _with_threads(checked, threads)
        undo.callback(builder.discard_unsound, candidates)
        tell("Timing cold starts")
        cold = _start_cold(_sound(candidates), plain, asked.starts)
        tell("Timing calls")
        result = _time_survivors(_sound(candidates), options, pool)
        sound = _sound(candidates)
        for each in sound:
            if each.facts.recommended and each.spec and each.spec.runtime_options.compile:
                tell(f"Compiling {each.name} for other shapes")
                checker.check_shapes(each)
    for benchmark, candidate in zip(result.benchmarks, sound, strict=True):
        benchmark.settings["original"] = spec.name
        candidate.facts.code = _code_for(candidate, benchmark, original, keep)
        if file := candidate.facts.file:
            benchmark.model["path"] = storable(os.path.join(keep, file)) if keep else None
    result.benchmarks += [_unranked(each, spec, each.error) for each in candidates if each.error]
    notices += original.examined.notices + _notices(sound) + cold
    result.notices = once_each(notices + result.notices)
    return result
