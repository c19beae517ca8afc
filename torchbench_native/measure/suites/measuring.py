"""Measures one group of cases. Whatever goes wrong with a model becomes its row."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from torchbench_native.errors import BenchmarkError, BuildError
from torchbench_native.measure import environment, jobs, verdicts
from torchbench_native.measure.plan import DEFAULT_LOADS, Plan
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.suites.tasks import Task
from torchbench_native.models.spec import ModelSpec
from torchbench_native.results.model import Benchmark, Result
from torchbench_native.results.notices import Notice
from torchbench_native.text import storable

# A job that is being ended may lose its models a moment before it hears so itself.
_SIGNAL_SECONDS = 0.2


def unmeasured(task: Task, why: str) -> Benchmark:
    kind = "unknown" if isinstance(task.spec, str) else task.spec.format
    return Benchmark(task.name, {"format": kind}, [], error=storable(why), case=task.case)


def _measure(measure: str, spec: ModelSpec, plan: Plan, pool: WorkerPool) -> Result:
    if measure == "run":
        return jobs.run(spec, plan, here=False, pool=pool)
    if measure == "count":
        return jobs.count(spec, plan, here=False, pool=pool)
    if measure == "profile":
        return jobs.profile([spec], plan, here=False, pool=pool)
    plan = dataclasses.replace(plan, iterations=plan.iterations or DEFAULT_LOADS)
    return jobs.load(spec, plan, cold=measure == "cold", pool=pool)


def _alone(task: Task, pool: WorkerPool) -> Result:
    why = task.spec
    try:
        if not isinstance(why, str):
            return _measure(task.case.measure, why, task.plan, pool)
    except BuildError as error:
        if not isinstance(task.spec, str) and task.spec.python is None:
            raise  # no case could run
        why = str(error)
    except BenchmarkError as error:
        if any(name in error.cause for name in ("SIGTERM", "SIGKILL", "SIGINT", "SIGHUP")):
            time.sleep(_SIGNAL_SECONDS)
        if isinstance(error.result, Result):
            return error.result
        why = str(error)
    except OSError as error:
        why = f"{error}. Check the file, the disk and the permissions."
    return Result([unmeasured(task, why)], environment.machine())


def _in_turns(tasks: Sequence[Task], pool: WorkerPool) -> Result | None:
    specs = [task.spec for task in tasks if not isinstance(task.spec, str)]
    phase = "load" if tasks[0].case.measure == "load" else "forward"
    if len(specs) < max(2, len(tasks)):
        return None
    try:
        return jobs.compare(specs, tasks[1].plan, phase, here=False, pool=pool)
    except BenchmarkError:
        return None  # trying each alone will show whose fault it is


def _results(tasks: Sequence[Task], pool: WorkerPool) -> list[Result]:
    if len(tasks) == 1:
        return [_alone(tasks[0], pool)]
    if together := _in_turns(tasks, pool):
        return [together]
    apart = {task.name: _alone(task, pool) for task in tasks}
    sound = [task for task in tasks if not apart[task.name].benchmarks[0].error]
    if sound[:1] == [tasks[0]] and len(sound) < len(tasks) and (together := _in_turns(sound, pool)):
        return [together, *(each for each in apart.values() if each.benchmarks[0].error)]
    results = list(apart.values())
    for task in sound[1:] if sound[:1] == [tasks[0]] else ():
        pair = apart[tasks[0].name], apart[task.name]
        sides, conditions = [r.benchmarks[0] for r in pair], [r.environment for r in pair]
        pair[1].comparisons.append(
            verdicts.compare_apart(sides, conditions, task.plan, task.plan.family)
        )
        message = (
            f"{task.name} fails in one process with its baseline, so they were measured apart."
        )
        pair[1].notices.append(Notice("unpaired", message, "Together they may lack memory."))
    return results


def measure_group(tasks: Sequence[Task], pool: WorkerPool, **where: Any) -> Result:
    """Each benchmark carries its own conditions and notices. `where` goes into its case."""
    cases, whole = {task.name: task.case for task in tasks}, Result([])
    for result in _results(tasks, pool):
        for benchmark in result.benchmarks:
            others = [name for name in cases if name != benchmark.name]
            notices = [
                notice
                for notice in result.notices
                if benchmark.name in notice.message or not any(n in notice.message for n in others)
            ]
            facts = {"environment": result.environment, "notices": notices, **where}
            benchmark.case = replace(cases[benchmark.name], **facts)
        whole.benchmarks += result.benchmarks
        whole.comparisons += result.comparisons
    return whole
