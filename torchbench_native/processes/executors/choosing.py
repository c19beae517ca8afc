"""Chooses the executor for a measurement of calls or loads."""

from collections.abc import Sequence

from torchbench_native.errors import UsageError
from torchbench_native.options import StoppingOptions
from torchbench_native.processes import ranks
from torchbench_native.processes.executors.forked import Forked, from_several_folders
from torchbench_native.processes.executors.in_process import InProcess
from torchbench_native.processes.executors.interface import Executor
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.spec import ModelSpec


def refuse_live(specs: Sequence[ModelSpec], need: str) -> None:
    for spec in specs:
        if spec.live_part:
            cause = f"{need} needs a new process, and {spec.live_part} exists only in this one."
            raise UsageError(cause, "Name a model file, or package.module:callable.")


def spin_against_each_other(specs: Sequence[ModelSpec]) -> bool:
    """Whether the models need separate processes, because idle threads would slow the others."""
    return len(specs) > 1 and any(spec.runtime.has_own_threads for spec in specs)


def _lockstep(spec: ModelSpec, options: StoppingOptions) -> Executor:
    from torchbench_native.processes.executors.lockstep import Lockstep

    if options.processes or spec.process.python or options.iterations == 0:
        cause = "Under torchrun, each rank takes its steps in its own process."
        raise UsageError(cause, "Leave --processes, --python and --iter 0 out.")
    return Lockstep(spec)


def executor_for(
    specs: Sequence[ModelSpec],
    options: StoppingOptions,
    pool: WorkerPool | None,
    isolate: bool = False,
    among_ranks: bool = False,
) -> Executor:
    """Returns the executor for these specs.

    Without a pool, models run in the caller's process unless a setting needs another. `among_ranks`
    says that the workflow can measure one model on all of torchrun's ranks.
    """
    for spec in specs:
        if spec.workload.calls_model:
            spec.require_runnable()
    if any(spec.source.runs_itself for spec in specs):
        from torchbench_native.processes.executors.scripts import Scripts

        return Scripts(specs, options.timeout)
    if among_ranks and ranks.take_samples_together(specs[0].workload):
        return _lockstep(specs[0], options)
    needs = {
        "Timing a load": not specs[0].workload.calls_model,
        "python=": any(spec.process.python for spec in specs),
        "processes=": options.processes is not None,
        "isolate=": isolate,
        "A revision": any(spec.checkout for spec in specs),
        "Code from several folders": from_several_folders(specs),
        "A candidate with its own thread pool": spin_against_each_other(specs),
    }
    # Code that is given by name is imported in a worker if possible, so that it leaves nothing
    # behind in this process. Counting stays in this process, where the caller's formulas are
    # registered.
    live, named = any(s.live_part for s in specs), any(s.source.code for s in specs)
    # Changing the thread count drops oneDNN's caches, so each thread count gets its own process.
    mixes_threads = len({spec.process.threads for spec in specs}) > 1
    stays = live or not (named or mixes_threads) or specs[0].observer is not None
    if pool is None and stays and not any(needs.values()):
        return InProcess(specs)
    refuse_live(specs, next((need for need, applies in needs.items() if applies), "This"))
    return Forked(specs, options.timeout, pool, isolate)
