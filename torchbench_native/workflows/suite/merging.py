"""Merges finished cases into one Result, and compares it with an earlier one."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.results.combined import shared_by
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted, listed
from torchbench_native.workflows.common.benchmarks import machine
from torchbench_native.workflows.compare import verdicts
from torchbench_native.workflows.suite.measuring import unmeasured
from torchbench_native.workflows.suite.tasks import Task

NOT_REACHED = "The run did not reach this case."


def _notices(benchmarks: Sequence[Benchmark]) -> list[Notice]:
    """Returns one notice per code for the whole suite. Each case also keeps its own."""
    by_code: dict[str, dict[str, Notice]] = {}
    for each in benchmarks:
        assert each.case is not None
        for notice in each.case.notices:
            by_code.setdefault(notice.code, {}).setdefault(each.name, notice)
    notices = []
    for code, by_case in by_code.items():
        name, first = next(iter(by_case.items()))
        message = first.message if name in first.message else f"{name}: {first.message}"
        if more := len(by_case) - 1:
            texts = {each.message.replace(case, "") for case, each in by_case.items()}
            details = ", though the details differ" if len(texts) > 1 else ""
            message += f" The same goes for {counted(more, 'more case')}{details}."
        notices.append(Notice(code, message, first.advice))
    return notices


def merge(tasks: Sequence[Task], finished: Iterable[Result]) -> Result:
    results = list(finished)
    found = {each.name: each for result in results for each in result.benchmarks}
    benchmarks = [found.get(task.name) or unmeasured(task, NOT_REACHED) for task in tasks]
    places = {task.name: index for index, task in enumerate(tasks)}
    comparisons = [replace(each) for result in results for each in result.comparisons]
    comparisons.sort(key=lambda each: places[each.candidate])
    measured = [each.case.environment for each in benchmarks if each.case and not each.error]
    measured = measured or [machine()]
    shared = shared_by(measured)
    shared["time"] = min(each["time"] for each in measured)
    notices = _notices(benchmarks)
    mixed: list[str] = [key for key in ("cpu", "torch") if key in measured[0] and key not in shared]
    unset = (b for b in benchmarks if b.case and b.case.measure == "run" and not b.case.threads)
    if len({each.settings.get("threads") for each in unset} - {None}) > 1:
        mixed.append("threads")
    if mixed:
        message = f"The cases were not all measured with the same {' and '.join(mixed)}."
        notices.append(
            Notice("mixed_conditions", message, "Compare only cases with the same conditions.")
        )
    return Result(benchmarks, shared, notices, comparisons)


def _timed(result: Result) -> dict[str, Benchmark]:
    sound = (each for each in result.benchmarks if not each.error)
    return {each.name: each for each in sound if each.series and each.series[0].samples}


class Baseline:
    """An earlier result of the same suite."""

    def __init__(self, label: str, result: Result) -> None:
        self.label, self.environment, self.timed = label, result.environment, _timed(result)

    def shared_with(self, tasks: Sequence[Task]) -> int:
        if not (count := sum(task.name in self.timed for task in tasks)):
            cause = f"{self.label} has no times for this suite's cases, such as {tasks[0].name!r}."
            raise UsageError(cause, "Name a result that this suite saved with -o FILE.json.")
        return count

    def hosts(self) -> dict[str, str | None]:
        return {name: each.case.host for name, each in self.timed.items() if each.case}

    def judge(self, result: Result, options: dict[str, StoppingOptions]) -> None:
        """Adds a verdict for each case that both have."""
        timed, environments = _timed(result), (self.environment, result.environment)
        for name in (name for name in timed if name in self.timed):
            pair = replace(self.timed[name], name=f"{self.label}: {name}"), timed[name]
            comparisons, about_method = verdicts.compare_apart(pair, environments, options[name])
            result.comparisons += comparisons
            result.notices += [each for each in about_method if each not in result.notices]
        sides = (timed, self.timed, self.label), (self.timed, timed, "This run")
        for here, there, lacking in sides:
            if names := [name for name in here if name not in there]:
                message = f"{lacking} has no times for {listed(names)}."
                result.notices.append(Notice("not_compared", message, "A gate cannot judge them."))
