"""Runs a bisection: checks the request, resumes if it can, searches, and builds the result."""

import contextlib
import hashlib
import os
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from torchbench_native._native.loader import cache_folder
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import RevisionOptions, StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.details.bisection import Bisection, Commit
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.intervals import tied
from torchbench_native.text import counted, distinct, storable
from torchbench_native.workflows.bisect.measuring import GitHistory, line_between
from torchbench_native.workflows.bisect.search import BrokenCommit, Search
from torchbench_native.workflows.common import journal
from torchbench_native.workflows.common.benchmarks import machine
from torchbench_native.workflows.common.identity import Identities
from torchbench_native.workflows.compare import interleaved
from torchbench_native.workflows.revisions.checkouts import Checkouts, repository_of
from torchbench_native.workflows.revisions.git import Repository
from torchbench_native.workflows.revisions.untracked import version_of


def _line(repository: Repository, revisions: RevisionOptions) -> list[Commit]:
    if revisions.good is None:
        raise UsageError("A bisection needs a revision that was still fast.", "Add --good REV.")
    good, bad = repository.resolve(revisions.good), repository.resolve(revisions.bad)
    if repository.merge_base(good, bad) == bad:
        cause = (
            f"{revisions.good} is {'the same as' if good == bad else 'later than'} {revisions.bad}."
        )
        raise UsageError(cause, "Give --good an older commit than --bad, which is HEAD by default.")
    return line_between(repository, good, bad)


def _progress_name(spec: ModelSpec, options: StoppingOptions, *more: object) -> str:
    """Returns a hash that identifies a search by its model, settings, range and environment."""
    libraries = sorted(
        each.name for each in Path(sysconfig.get_path("purelib")).glob("*.dist-info")
    )
    identity = Identities().of(spec, options), spec.workload.name, libraries, *more
    identity += spec.workload.verdicts
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]


def _why_stale(saved: Iterable[journal.FinishedGroup]) -> str | None:
    """Returns the reason why an interrupted run's comparisons cannot be reused, if there is one."""
    for group in saved:
        if group.files_read is None:
            return "the interrupted run did not record which files the model read"
        for path, version in group.files_read.items():
            if version_of(path) != version:
                return f"{storable(path)} changed after the interrupted run read it"
    return None


def _notices(found: Bisection, history: GitHistory) -> Iterator[Notice]:
    if history.reused:
        message = f"Reused {counted(history.reused, 'comparison')} from an interrupted run."
        yield Notice("resumed", message, "Add --resume false to measure everything again.")
    if found.first_slow:
        whole = history.results[found.good, found.bad].comparisons[0]
        if not tied(whole.interval, found.slowdowns[0].trial.interval):
            message = (
                f"The whole range is {whole.ratio - 1:.1%} slower, but {found.first_slow[:7]} "
            )
            message += (
                f"accounts for {found.slowdowns[0].trial.ratio - 1:.1%}, so other commits changed "
                "the time too."
            )
            yield Notice("other_changes", message, "Search the commits before and after it.")
    repository = history.checkouts.repository
    if found.bad == repository.find("HEAD") and repository.changed():
        advice = "`compare --against HEAD` measures them."
        yield Notice("uncommitted", "Your uncommitted changes were left out.", advice)


def _result(found: Bisection, history: GitHistory) -> Result:
    """Builds the result, with the samples of each slowdown and of the range's two ends."""
    pairs = [(each.trial.baseline, each.trial.commit) for each in found.slowdowns]
    pairs = list(dict.fromkeys([*pairs, (found.good, found.bad)]))
    parts = [history.results[pair] for pair in pairs if pair in history.results]
    whole = Result([], parts[0].environment if parts else machine(), bisection=found)
    names = iter(distinct([each.name for part in parts for each in part.benchmarks]))
    for part in parts:
        before, after = (replace(each, name=next(names)) for each in part.benchmarks)
        whole.benchmarks += [before, after]
        comparison = replace(part.comparisons[0], baseline=before.name, candidate=after.name)
        whole.comparisons.append(comparison)
        told = {notice.code for notice in whole.notices}
        whole.notices += [notice for notice in part.notices if notice.code not in told]
    whole.notices += _notices(found, history)
    return whole


def _search(found: Bisection, history: GitHistory) -> None:
    try:
        Search(history, found).run()
    except BrokenCommit as broken:
        error, ends = broken.error, {found.good: "--good", found.bad: "--bad"}
        if broken.commit in ends and not found.trials:
            error.cause = f"The model must run at {ends[broken.commit]}. {error.cause}"
        raise error from error.__cause__
    for each in found.slowdowns:
        with contextlib.suppress(BrokenCommit):  # already reported; the answer is still valid
            history.add_layers(each.trial.baseline, each.trial.commit)


def bisect(
    spec: ModelSpec,
    revisions: RevisionOptions,
    options: StoppingOptions,
    resume: bool,
    progress_dir: str | os.PathLike[str] | None,
    tell: Callable[[str], None],
) -> Result:
    if spec.workload.verdicts[1:]:  # a search needs one figure, so use the whole sample's time
        spec = spec.changed(workload=spec.workload.judged_on(None))
    if spec.workload.calls_model:
        spec.require_runnable()
    # Validate the settings first, so that a bad one is not mistaken for a broken commit.
    interleaved.prepared([spec], options)
    if spec.work.inputs.turns > 1:
        raise UsageError(
            "`bisect` takes one shape, not a range.", "Choose the size that became slower."
        )
    repository = repository_of(spec)
    line = _line(repository, revisions)
    found = Bisection(spec.name, line[0].hash, line[-1].hash, commits=line)
    folder = progress_dir or cache_folder() / "bisections"  # not in the user's tree
    with contextlib.ExitStack() as undo:
        checkouts = undo.enter_context(Checkouts(repository, revisions.setup, options.timeout))
        ends = repository.root, found.good, found.bad
        name = _progress_name(spec, options, *ends, revisions.setup, checkouts.untracked_stamp)
        progress = undo.enter_context(journal.Journal(folder, name))
        pool = undo.enter_context(WorkerPool(most_idle=1))
        latest = progress.latest_run()
        resumed = latest if resume and latest and progress.is_unfinished(latest) else None
        saved = progress.read(resumed) if resumed else {}
        if reason := _why_stale(saved.values()):
            tell(f"Starting afresh, since {reason}.")
            resumed, saved = None, {}
        progress.start(resumed or journal.new_run())
        history = GitHistory(spec, options, checkouts, pool, progress, saved, tell)
        tell(f"Searching {counted(len(line) - 1, 'commit')} after {found.good[:7]}.")
        try:
            _search(found, history)
        except (BenchmarkError, KeyboardInterrupt) as error:
            error.result = _result(found, history) if found.trials else None  # type: ignore[union-attr]
            if not found.trials:
                progress.delete()
            raise
        progress.delete()
        return _result(found, history)
