"""Runs a suite: shares its cases out, saves each as it ends, and merges them."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec

from torchbench_native.errors import BenchmarkError, UsageError
from torchbench_native.measure import placement, verdicts
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.suites import journal, seats
from torchbench_native.measure.suites.file import read_suite
from torchbench_native.measure.suites.journal import Journal, Record
from torchbench_native.measure.suites.measuring import measure_group
from torchbench_native.measure.suites.merging import Baseline, merge
from torchbench_native.measure.suites.progress import Tally, Tell
from torchbench_native.measure.suites.tasks import Group, Task, grouped
from torchbench_native.measure.suites.team import Team, under_torchrun
from torchbench_native.results import files
from torchbench_native.results.model import Result
from torchbench_native.results.notices import Notice
from torchbench_native.text import storable

# The whole result is rewritten as often as this share of the time allows.
_SAVING_SHARE = 0.02


@dataclass(frozen=True)
class Request:
    path: str | os.PathLike[str]
    resume: bool = False
    baseline: str | os.PathLike[str] | Result | None = None
    gate: float | None = None
    progress_dir: str | os.PathLike[str] | None = None
    tell: Tell = lambda _line: None
    # These two are called on rank 0: before anything runs, and with the result so far.
    check: Callable[[], None] = lambda: None
    save: Callable[[Result], None] | None = None


class _Run:
    def __init__(self, request: Request, team: Team, saved: Journal) -> None:
        self.request, self.team, self.journal = request, team, saved
        self.records: dict[str, Record] = {}
        self.notices: list[Notice] = []
        self.baseline: Baseline | None = None
        self.next_save = 0.0
        self.tasks: list[Task] = []
        family = team.gather(team.together(self._read))[0]
        self.tasks = [
            replace(task, plan=replace(task.plan, gate=request.gate, family=family))
            for task in self.tasks
        ]
        self.groups = team.together(lambda: grouped(self.tasks))
        if len(set(team.gather("".join(group.key for group in self.groups)))) > 1:
            raise UsageError(
                "The ranks do not all have the same suite file and models.",
                "Copy them to every host, or use a shared folder.",
            )
        self.seating = seats.seat(team.gather(seats.offer(team)))
        self.notices += self.seating.notices
        hosts: dict[str, str | None] = self.baseline.hosts() if self.baseline else {}
        self.hosts_before = team.gather(hosts)[0]

    def _read(self) -> int:
        """Returns the number of verdicts. Only rank 0 needs the baseline, and knows."""
        request = self.request
        self.tasks = read_suite(request.path)
        if self.team.rank:
            return 1
        request.check()
        family = sum(task.against is not None for task in self.tasks)
        if isinstance(request.baseline, Result):
            self.baseline = Baseline("the baseline", request.baseline)
        elif request.baseline is not None:
            self.baseline = Baseline(storable(request.baseline), files.read(request.baseline))
        family += self.baseline.shared_with(self.tasks) if self.baseline else 0
        if request.gate is not None and not family:
            raise UsageError(
                "--fail-if-slower has nothing to compare with.",
                "Add --baseline OLD.json, or give a model the key `against`.",
            )
        return max(family, 1)

    def begin(self) -> list[Group]:
        """Returns the groups that are still to be measured."""
        team, saved = self.team, self.journal
        latest = max(filter(None, team.gather(saved.latest_run())), default=None)
        resumed = latest if self.request.resume else None
        run = resumed or team.gather(journal.new_run())[0]
        if latest and not resumed and team.rank == 0 and saved.is_unfinished(latest):
            self.request.tell(
                f"Starting afresh. To resume the run of {journal.began(latest)} instead, stop "
                f"this one, delete {storable(saved.folder / saved.suite)}.{run}.*, "
                "and add --resume."
            )
        found = team.together(lambda: saved.read(run) if resumed else {})
        team.together(lambda: saved.start(run))
        self.records = {group.key: found[group.key] for group in self.groups if group.key in found}
        held = team.gather(set(self.records))
        for key in self.records.keys() - set().union(*held[: team.rank]) if team.rank else ():
            team.send(msgspec.json.encode(self.records[key]))
        finished = set().union(*held)
        if count := sum(len(group.tasks) for group in self.groups if group.key in finished):
            message = f"{count:,} of the cases come from the run of {journal.began(run)}."
            message += " Nothing was left to measure." * (count == len(self.tasks))
            self.notices.append(Notice("resumed", message, "Leave --resume out to measure all."))
        elif self.request.resume and team.rank == 0:
            self.request.tell(f"Nothing to resume in {storable(saved.folder)}; starting afresh.")
        return [group for group in self.groups if group.key not in finished]

    def _keep(self, record: Record) -> None:
        self.journal.add(record)
        self.records[record.key] = record

    def collect(self) -> None:
        for message in self.team.received():
            self._keep(msgspec.json.decode(message, type=Record))

    def _save(self) -> None:
        if self.request.save and (began := time.monotonic()) >= self.next_save:
            self.request.save(self.merged())
            self.next_save = began + (time.monotonic() - began) / _SAVING_SHARE

    def _queues(self, groups: Sequence[Group], hosts: set[str]) -> dict[str | None, list[Group]]:
        """A case goes back to the host that measured its baseline, if that host is here."""
        queues: dict[str | None, list[Group]] = {}
        for group in groups:
            before = self.hosts_before.get(group.tasks[0].name)
            queues.setdefault(before if before in hosts else None, []).append(group)
        return queues

    def work(
        self, shift: str, groups: Sequence[Group], places: dict[int, seats.Seat], tally: Tally
    ) -> None:
        team, offers = self.team, self.seating.offers
        if groups and (seat := places.get(team.rank)):
            host = offers[team.rank].host
            where = {"host": host, "rank": team.rank if team.size > 1 else None}
            queues = self._queues(groups, {offers[rank].host for rank in places})
            variables = seat.variables if team.size > 1 else {}
            with placement.pinned(seat.cores), WorkerPool(variables=variables) as pool:
                for owner in (host, None):
                    queue = queues.get(owner, [])
                    while (index := team.draw(f"{shift}/{owner}")) < len(queue):
                        group = queue[index]
                        result = measure_group(group.tasks, pool, cores=seat.cores, **where)
                        self._finish(Record(group.key, result), tally)
        team.gather(None, self.collect)

    def _finish(self, record: Record, tally: Tally) -> None:
        self._keep(record)
        if self.team.rank:
            self.team.send(msgspec.json.encode(record))
        else:
            self.collect()
            self._save()
        for benchmark in record.result.benchmarks:
            tally.add(benchmark, self.team.draw("finished") + 1)

    def merged(self) -> Result:
        result = merge(self.tasks, (record.result for record in self.records.values()))
        result.notices += self.notices
        return result

    def judged(self) -> Result:
        result, plans = self.merged(), {task.name: task.plan for task in self.tasks}
        if self.baseline:
            self.baseline.judge(result, plans)
        for comparison in result.comparisons:  # a resumed one may have had another gate
            verdicts.apply_gate(comparison, plans[comparison.candidate].gate)
        result.notices = [notice for notice in result.notices if notice.code != "gate_undecided"]
        result.notices += verdicts.gate_notices(result.comparisons)
        return result


def _team() -> Team:
    if not under_torchrun():
        return Team()
    from torchbench_native.measure.suites.torchrun_team import TorchrunTeam

    return TorchrunTeam()


def run_suite(request: Request) -> Result:
    """Under torchrun, only rank 0's result is whole."""
    folder = request.progress_dir or f"{os.path.splitext(request.path)[0]}.progress"
    with Journal(folder, request.path) as saved:
        run = _Run(request, _team(), saved)
        pending = run.begin()
        tally = Tally(len(run.tasks), sum(len(group.tasks) for group in pending), request.tell)
        alone = [group for group in pending if run.seating.needs_a_host(group)]
        shared = [group for group in pending if not run.seating.needs_a_host(group)]
        try:
            run.work("shared", shared, run.seating.shared, tally)
            run.work("alone", alone, run.seating.alone, tally)
        except (BenchmarkError, KeyboardInterrupt) as error:
            with contextlib.suppress(BenchmarkError):
                run.collect()
            error.result = run.merged() if run.records and not run.team.rank else None  # type: ignore[union-attr]
            raise
        saved.finish()
        return run.judged()
