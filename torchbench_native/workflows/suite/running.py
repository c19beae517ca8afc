"""Runs a suite: distributes its cases, saves each as it ends, and merges them.

--resume does not notice changes to installed packages, or to a config's _base_ files. Without it a
new run starts, and the older runs' files are deleted once that ends.
"""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from torchbench_native import system
from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.options import RevisionOptions
from torchbench_native.processes import placement
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.ranks import Ranks, under_torchrun
from torchbench_native.results import files
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable
from torchbench_native.workflows.common import journal
from torchbench_native.workflows.common.journal import FinishedGroup, Journal
from torchbench_native.workflows.compare import verdicts
from torchbench_native.workflows.compare.against import check_request
from torchbench_native.workflows.revisions.checkouts import Checkouts
from torchbench_native.workflows.revisions.git import Repository
from torchbench_native.workflows.suite import against
from torchbench_native.workflows.suite.file import read_suite
from torchbench_native.workflows.suite.measuring import measure_group
from torchbench_native.workflows.suite.merging import Baseline, merge
from torchbench_native.workflows.suite.placements import Placement, place_ranks, resources_of
from torchbench_native.workflows.suite.progress import ProgressLines, Tell
from torchbench_native.workflows.suite.tasks import Group, Task, downloaded, grouped

# The largest fraction of the run's time that is spent on rewriting the partial result.
_SAVING_SHARE = 0.02


@dataclass(frozen=True)
class SuiteRequest:
    """What `suite` was asked to do."""

    path: str | os.PathLike[str]
    resume: bool = False
    baseline: str | os.PathLike[str] | Result | None = None
    gate: float | None = None
    progress_dir: str | os.PathLike[str] | None = None
    tell: Tell = lambda _line: None
    revisions: RevisionOptions = field(default_factory=RevisionOptions)
    # These two are called on rank 0: before anything runs, and with the result so far.
    check: Callable[[Sequence[ModelSpec]], None] = lambda _specs: None
    save: Callable[[Result], None] | None = None


class _Run:
    """One rank's part in a suite run. All ranks construct it together, reading the file."""

    def __init__(
        self, request: SuiteRequest, ranks: Ranks, saved: Journal, undo: contextlib.ExitStack
    ) -> None:
        self.request, self.ranks, self.journal = request, ranks, saved
        self.records: dict[str, FinishedGroup] = {}
        self.baseline: Baseline | None = None
        self.next_save = 0.0
        self.tasks: list[Task] = []
        family = ranks.gather(ranks.together(self._read))[0]
        self.tasks = [
            replace(task, options=replace(task.options, fail_if_slower=request.gate, family=family))
            for task in self.tasks
        ]
        self.tasks = ranks.together(lambda: downloaded(self.tasks))
        self.notices: list[Notice] = []
        if (revision := request.revisions.against) is not None:
            self.notices += against.notices(self.tasks)
            self.tasks = ranks.together(lambda: self._paired_with(revision, undo))
        self.groups = ranks.together(lambda: grouped(self.tasks))
        if len(set(ranks.gather("".join(group.key for group in self.groups)))) > 1:
            cause = "The ranks do not all have the same suite file and models."
            raise UsageError(cause, "Copy them to every host, or use a shared folder.")
        self.placements = place_ranks(ranks.gather(resources_of(ranks)))
        self.notices += self.placements.notices
        hosts: dict[str, str | None] = self.baseline.hosts() if self.baseline else {}
        self.hosts_before = ranks.gather(hosts)[0]

    def _paired_with(self, revision: str, undo: contextlib.ExitStack) -> list[Task]:
        folder = Path(self.request.path).expanduser().absolute().parent.resolve()
        repository, timeout = Repository.around(folder, folder), self.tasks[0].options.timeout
        checkouts = undo.enter_context(Checkouts(repository, self.request.revisions.setup, timeout))
        return list(against.paired(self.tasks, *checkouts.sides(revision)))

    def _read(self) -> int:
        """Reads the suite, and returns the number of verdicts. Only rank 0's count is valid."""
        request = self.request
        self.tasks = read_suite(request.path)
        if self.ranks.rank:
            return 1
        request.check([task.spec for task in self.tasks if not isinstance(task.spec, str)])
        family = sum(task.against is not None for task in self.tasks)
        if request.revisions.against is not None:
            family = sum(map(against.can_take_turns, self.tasks))
        if isinstance(request.baseline, Result):
            self.baseline = Baseline("the baseline", request.baseline)
        elif request.baseline is not None:
            self.baseline = Baseline(storable(request.baseline), files.read(request.baseline))
        family += self.baseline.shared_with(self.tasks) if self.baseline else 0
        if request.gate is not None and not family:
            cause = "--fail-if-slower has nothing to compare with."
            raise UsageError(
                cause, "Add --against REV or --baseline OLD.json, or give a model `against`."
            )
        return max(family, 1)

    def begin(self) -> list[Group]:
        """Returns the groups that are still to be measured."""
        ranks, saved = self.ranks, self.journal
        latest = max(filter(None, ranks.gather(saved.latest_run())), default=None)
        resumed = latest if self.request.resume else None
        run = resumed or ranks.gather(journal.new_run())[0]
        if latest and not resumed and ranks.rank == 0 and saved.is_unfinished(latest):
            own_files = f"{storable(saved.folder / saved.suite)}.{run}.*"
            message = f"Starting afresh. To resume the run of {journal.began(latest)} instead"
            self.request.tell(f"{message}, stop this one, delete {own_files}, and add --resume.")
        found = ranks.together(lambda: saved.read(run) if resumed else {})
        ranks.together(lambda: saved.start(run))
        self.records = {group.key: found[group.key] for group in self.groups if group.key in found}
        held = ranks.gather(set(self.records))
        if ranks.rank:
            for key in self.records.keys() - set().union(*held[: ranks.rank]):
                ranks.send(msgspec.json.encode(self.records[key]))
        finished = set().union(*held)
        if count := sum(len(group.tasks) for group in self.groups if group.key in finished):
            message = f"{count:,} of the cases come from the run of {journal.began(run)}."
            if count == len(self.tasks):
                message += " Nothing was left to measure."
            self.notices.append(
                Notice("resumed", message, "Leave --resume out to measure all of them.")
            )
        elif self.request.resume and ranks.rank == 0:
            self.request.tell(f"Nothing to resume in {storable(saved.folder)}; starting afresh.")
        self.lines = ProgressLines(len(self.tasks), len(self.tasks) - count, self.request.tell)
        return [group for group in self.groups if group.key not in finished]

    def _keep(self, record: FinishedGroup) -> None:
        self.records[record.key] = record  # first, so that a full disk does not lose it
        self.journal.add(record)

    def collect(self) -> None:
        for message in self.ranks.received():
            self._keep(msgspec.json.decode(message, type=FinishedGroup))

    def _save(self) -> None:
        if self.request.save and (began := time.monotonic()) >= self.next_save:
            self.request.save(self.merged())
            self.next_save = began + (time.monotonic() - began) / _SAVING_SHARE

    def _queues(self, groups: Sequence[Group], hosts: set[str]) -> dict[str | None, list[Group]]:
        """Assigns each group to the host that measured its baseline, if that host is present."""
        queues: dict[str | None, list[Group]] = {}
        for group in groups:
            before = self.hosts_before.get(group.tasks[0].name)
            queues.setdefault(before if before in hosts else None, []).append(group)
        return queues

    def work(self, stage: str, groups: Sequence[Group], places: dict[int, Placement]) -> None:
        ranks, resources = self.ranks, self.placements.resources
        if groups and (place := places.get(ranks.rank)):
            host = resources[ranks.rank].host
            where = {"host": host, "rank": ranks.rank if ranks.size > 1 else None}
            queues = self._queues(groups, {resources[rank].host for rank in places})
            variables = place.variables if ranks.size > 1 else {}
            with placement.pinned(place.cores), WorkerPool(variables=variables) as pool:
                for owner in (host, None):
                    queue = queues.get(owner, [])
                    while (index := ranks.draw(f"{stage}/{owner}")) < len(queue):
                        group = queue[index]
                        result = measure_group(group.tasks, pool, cores=place.cores, **where)
                        self._finish(FinishedGroup(group.key, result))
        ranks.gather(None, self.collect)

    def _finish(self, record: FinishedGroup) -> None:
        self._keep(record)
        if self.ranks.rank:
            self.ranks.send(msgspec.json.encode(record))
        else:
            self.collect()
            self._save()
        for benchmark in record.result.benchmarks:
            self.lines.add(benchmark, self.ranks.draw("finished") + 1)

    def merged(self) -> Result:
        result = merge(self.tasks, (record.result for record in self.records.values()))
        result.notices += self.notices
        return result

    def judged(self) -> Result:
        result, options = self.merged(), {task.name: task.options for task in self.tasks}
        if self.baseline:
            self.baseline.judge(result, options)
        for comparison in result.comparisons:  # a resumed one may have had another gate
            verdicts.apply_gate(comparison, options[comparison.candidate].fail_if_slower)
        result.notices = [notice for notice in result.notices if notice.code != "gate_undecided"]
        result.notices += verdicts.gate_notices(result.comparisons)
        return result


def _ranks() -> Ranks:
    if not under_torchrun():
        return Ranks()
    from torchbench_native.processes.torchrun import TorchrunRanks

    return TorchrunRanks()


def run_suite(request: SuiteRequest) -> Result:
    """Runs a suite. Under torchrun, only rank 0's result is complete."""
    system.require_linux()
    folder = request.progress_dir or f"{os.path.splitext(request.path)[0]}.progress"
    check_request(request.revisions, candidates=1)
    with Journal(folder, request.path) as saved, contextlib.ExitStack() as undo:
        run = _Run(request, _ranks(), saved, undo)
        pending = run.begin()
        alone = [group for group in pending if run.placements.needs_a_host(group)]
        shared = [group for group in pending if not run.placements.needs_a_host(group)]
        try:
            run.work("shared", shared, run.placements.shared)
            run.work("alone", alone, run.placements.alone)
            saved.finish()
        except (BenchmarkError, KeyboardInterrupt) as error:
            with contextlib.suppress(BenchmarkError):
                run.collect()
            error.result = run.merged() if run.records and not run.ranks.rank else None  # type: ignore[union-attr]
            raise
        return run.judged()
