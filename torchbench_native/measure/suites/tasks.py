"""The cases of a suite or a sweep, and the groups in which they are measured."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchbench_native.measure.plan import Plan
from torchbench_native.models import inspection
from torchbench_native.models.input_syntax import File, leaves
from torchbench_native.models.spec import Factory, ModelSpec
from torchbench_native.results.cases import Case

MOST_CASES = 10_000


@dataclass(frozen=True)
class Task:
    name: str
    case: Case
    spec: ModelSpec | str  # or why its model cannot be opened
    plan: Plan
    against: str | None = None  # the name of the task that is its baseline


@dataclass(frozen=True)
class Group:
    """Tasks that take turns, with the baseline first; most often just one."""

    tasks: Sequence[Task]
    key: str  # it changes with the settings and the files, so that --resume takes nothing stale


def case_name(case: Case) -> str:
    """It has every setting that was given, so that it still means the same when a suite grows."""
    given = {"input": case.input, "batch": case.batch_size, "threads": case.threads}
    given |= {"dtype": case.dtype, "device": case.device}
    settings = (f"{name}={value}" for name, value in given.items() if value is not None)
    return " ".join([case.model, case.measure, *settings])


def _files(spec: ModelSpec) -> Iterator[str]:
    if spec.file is not None:
        yield spec.file.path
    if isinstance(spec.source, Factory):
        stem = spec.source.module.replace(".", os.sep)
        yield from (spec.source.module, f"{stem}.py", os.path.join(stem, "__init__.py"))
    yield from (*spec.imports, *spec.libraries)
    nodes = leaves([spec.inputs.args, spec.inputs.kwargs])
    yield from (node.path for node in nodes if isinstance(node, File))


_ELSEWHERE = ("source", "checkpoint", "folder", "python")  # paths, which differ between hosts


def _identity(task: Task, digests: dict[str, str]) -> object:
    plan, spec = task.plan, task.spec
    effort = plan.iterations, plan.warmup, plan.processes, plan.max_time, plan.precision
    if isinstance(spec, str):
        return task.name
    paths = [os.path.join(spec.folder or "", path) for path in _files(spec)]
    for path in paths:
        if path not in digests:
            digests[path] = inspection.sha256(path) if os.path.isfile(path) else ""
    names = (field.name for field in dataclasses.fields(spec) if field.name not in _ELSEWHERE)
    python = spec.python and os.path.relpath(spec.python, spec.folder)
    settings = [spec.source.name, python, *(getattr(spec, name) for name in names)]
    return effort, plan.margin, settings, [digests[path] for path in paths]


def grouped(tasks: Sequence[Task]) -> list[Group]:
    members = {task.name: [task] for task in tasks if task.against is None}
    for task in tasks:
        if task.against is not None:
            members[task.against].append(task)
    digests: dict[str, str] = {}
    groups = []
    for together in members.values():
        identity = ascii([_identity(task, digests) for task in together])
        groups.append(Group(together, hashlib.sha256(identity.encode()).hexdigest()[:24]))
    return groups
