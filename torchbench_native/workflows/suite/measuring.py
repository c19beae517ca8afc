"""Measures one group of cases. A model's failure is recorded in its row."""

import dataclasses
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from torchbench_native.errors import BenchmarkError, BuildError
from torchbench_native.options import DEFAULT_LOADS, StoppingOptions
from torchbench_native.processes.executors.choosing import executor_for
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.redaction import redacted
from torchbench_native.results.contents import ModelFacts
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import FORWARD, workload_of_kind
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable
from torchbench_native.workflows import cold_start, layers, load, run
from torchbench_native.workflows.common.benchmarks import machine
from torchbench_native.workflows.compare import interleaved, verdicts
from torchbench_native.workflows.suite.tasks import Task

# When a job is killed, its workers may die just before this process receives the signal.
_SIGNAL_SECONDS = 0.2


def unmeasured(task: Task, why: str) -> Benchmark:
    model: ModelFacts = {"format": "unknown"}
    if not isinstance(task.spec, str):
        model["format"] = task.spec.source.format.name
    measure, error = task.case.measure, storable(redacted(why))
    workload = workload_of_kind(measure)  # or else the measure names an observer
    name, observer = (workload.name, None) if workload else (FORWARD.name, measure)
    return Benchmark(
        task.name, model, [], error=error, case=task.case, workload=name, observer=observer
    )


def _as_cases(
    result: Result, tasks: Sequence[Task], notices: Callable[[str], list[Notice]]
) -> Result:
    """Attaches a case to each benchmark, with its environment and its own notices."""
    cases, environment = {task.name: task.case for task in tasks}, result.environment
    for each in result.benchmarks:
        each.case = replace(cases[each.name], environment=environment, notices=notices(each.name))
    return result


def _measure(
    measure: str, spec: ModelSpec, options: StoppingOptions, pool: WorkerPool | None
) -> Result:
    if measure == "count":
        return layers.count(spec, options, pool)
    if measure == "profile":
        return layers.profile([spec], options, pool)
    if measure in ("load", "cold"):
        options = dataclasses.replace(options, iterations=options.iterations or DEFAULT_LOADS)
        return (load.load if measure == "load" else cold_start.cold_start)(spec, options, pool)
    return run.run(spec, options, pool)


def _attempt(task: Task, pool: WorkerPool | None) -> Result | str:
    """Measures a task, and returns its result or the error message."""
    if isinstance(task.spec, str):
        return task.spec
    try:
        return _measure(task.case.measure, task.spec, task.options, pool)
    except BuildError as error:
        if task.spec.process.python is None:
            raise  # no case could run
        return str(error)
    except BenchmarkError as error:
        if error.signal in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP):
            time.sleep(_SIGNAL_SECONDS)
        return error.result if isinstance(error.result, Result) else str(error)
    except OSError as error:
        return f"{error}. Check the file, the disk and the permissions."


def _alone(task: Task, pool: WorkerPool | None) -> Result:
    found = _attempt(task, pool)
    result = Result([unmeasured(task, found)], machine()) if isinstance(found, str) else found
    return _as_cases(result, [task], lambda _name: result.notices)


def _in_turns(tasks: Sequence[Task], pool: WorkerPool | None) -> Result | None:
    specs = [task.spec for task in tasks if not isinstance(task.spec, str)]
    if len(specs) < max(2, len(tasks)):
        return None
    try:
        specs, options = interleaved.prepared(specs, tasks[1].options)
        with executor_for(specs, options, pool) as executor:
            result = (turns := interleaved.Interleaving(executor, options)).measure(reference=True)
    except BenchmarkError:
        return None  # measuring each alone shows which one fails
    return _as_cases(result, tasks, lambda name: [n for n, about in turns.notices if name in about])


def _results(tasks: Sequence[Task], pool: WorkerPool | None) -> list[Result]:
    if len(tasks) == 1:
        return [_alone(tasks[0], pool)]
    if together := _in_turns(tasks, pool):
        return [together]
    apart = {task.name: _alone(task, pool) for task in tasks}
    sound = [task for task in tasks if not apart[task.name].benchmarks[0].error]
    if sound[:1] != [tasks[0]]:  # the baseline has failed, so there is no verdict to give
        return list(apart.values())
    if len(sound) < len(tasks) and (together := _in_turns(sound, pool)):
        return [together, *(each for each in apart.values() if each.benchmarks[0].error)]
    for task in sound[1:]:
        baseline, own = apart[tasks[0].name], apart[task.name]
        pair = baseline.benchmarks[0], own.benchmarks[0]
        environments = baseline.environment, own.environment
        comparisons, about_method = verdicts.compare_apart(pair, environments, task.options)
        own.comparisons += comparisons
        message = f"{task.name} fails in one process with its baseline, "
        message += "so they were measured separately."
        assert pair[1].case is not None
        pair[1].case.notices.append(
            Notice("unpaired", message, "There may not be enough memory for both.")
        )
        pair[1].case.notices += [each for each in about_method if each.code != "unpaired"]
    return list(apart.values())


def measure_group(tasks: Sequence[Task], pool: WorkerPool | None, **where: Any) -> Result:
    """Measures a group of tasks. The values in `where` are stored in each benchmark's case."""
    whole = Result([])
    for result in _results(tasks, pool):
        whole.benchmarks += result.benchmarks
        whole.comparisons += result.comparisons
    for each in whole.benchmarks:
        each.case = each.case and replace(each.case, **where)
    return whole
