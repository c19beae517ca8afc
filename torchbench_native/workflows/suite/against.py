"""`suite --against REV`: each case is interleaved with its own version in that revision."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.models.checkouts.checkout import Checkout
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import COLD_START, WORKLOADS
from torchbench_native.spec import in_checkout
from torchbench_native.text import listed
from torchbench_native.workflows.suite.tasks import Task, case_name

_COMPARABLE = [each.kind for each in WORKLOADS if each.comparable]


def can_take_turns(task: Task) -> bool:
    return task.case.measure in _COMPARABLE


def _in(task: Task, checkout: Checkout, model: str, against: str | None) -> Task:
    case, spec = replace(task.case, model=model), task.spec
    name = case_name(case)
    try:
        spec = spec if isinstance(spec, str) else in_checkout(spec, checkout).changed(name=name)
    except UsageError as error:
        spec = str(error)
    return dataclasses.replace(task, name=name, case=case, spec=spec, against=against)


def paired(tasks: Sequence[Task], baseline: Checkout, candidate: Checkout) -> Iterator[Task]:
    """Yields each task for both revisions.

    The candidate keeps the case's name, so that the result can be compared with other results.
    """
    for task in tasks:
        before = None
        if can_take_turns(task):
            before = _in(task, baseline, f"{task.case.model} {baseline.label}", None)
            yield before
        yield _in(task, candidate, task.case.model, before.name if before else None)


def notices(tasks: Sequence[Task]) -> Iterator[Notice]:
    if names := [task.name for task in tasks if not can_take_turns(task)]:
        message = (
            f"--against compares only {' and '.join(_COMPARABLE)}, so it did not compare "
            f"{listed(names)}."
        )
        # A cold-start case exists for its time, so a gate cannot pass without comparing it.
        is_missed = any(task.case.measure == COLD_START.kind for task in tasks)
        code = "not_compared" if is_missed else "ignored_flag"
        yield Notice(code, message, "Those were measured in the newer version alone.")
    if any(task.against for task in tasks):
        message = "--against overrides the file's `against` keys."
        yield Notice("ignored_flag", message, "Each model is compared with its own older version.")
