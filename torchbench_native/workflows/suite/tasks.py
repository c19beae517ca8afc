"""The cases of a suite or a sweep, and the groups in which they are measured."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchbench_native.errors import BenchmarkError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes.downloads import Downloads
from torchbench_native.results.details.cases import Case
from torchbench_native.spec import ModelSpec
from torchbench_native.workflows.common.identity import Identities

MOST_CASES = 10_000


@dataclass(frozen=True)
class Task:
    """A case that is to be measured."""

    name: str
    case: Case
    spec: ModelSpec | str  # or why its model cannot be opened
    options: StoppingOptions
    against: str | None = None  # the name of the task that is its baseline


@dataclass(frozen=True)
class Group:
    """Tasks that are interleaved, with the baseline first. Most groups have one task."""

    tasks: Sequence[Task]
    key: str  # a hash of the settings and the files


def case_name(case: Case) -> str:
    """Returns a name with every given setting, which stays valid when the suite grows."""
    given: dict[str, object] = {
        "input": case.input,
        "batch": case.batch_size,
        "seq_len": case.seq_len,
    }
    given |= {"threads": case.threads, "dtype": case.dtype, "device": case.device}
    given |= case.others
    settings = (f"{name}={value}" for name, value in given.items() if value is not None)
    return " ".join([case.model, case.measure, *settings])


def downloaded(tasks: Sequence[Task]) -> list[Task]:
    """Downloads the tasks' models. A failed download fails only that model's cases."""
    downloads, ready, failed = Downloads(), [], dict[str, str]()
    for task in tasks:
        spec = failed.get(task.case.model, task.spec)
        try:
            spec = spec if isinstance(spec, str) else downloads.for_spec(spec)
        except BenchmarkError as error:
            spec = failed[task.case.model] = str(error)
        ready.append(replace(task, spec=spec))
    return ready


def grouped(tasks: Sequence[Task]) -> list[Group]:
    members = {task.name: [task] for task in tasks if task.against is None}
    for task in tasks:
        if task.against is not None:
            members[task.against].append(task)
    identities, groups = Identities(), []

    def identity(task: Task) -> object:
        return task.name if isinstance(task.spec, str) else identities.of(task.spec, task.options)

    for together in members.values():
        text = ascii([identity(task) for task in together])
        groups.append(Group(together, hashlib.sha256(text.encode()).hexdigest()[:24]))
    return groups
