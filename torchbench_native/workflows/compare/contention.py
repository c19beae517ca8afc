"""Starts a comparison again with fewer threads, if other work starves the models of cores."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from torchbench_native import system
from torchbench_native.options import StoppingOptions
from torchbench_native.results.notices import Notice
from torchbench_native.sampling.history import History
from torchbench_native.spec import ModelSpec
from torchbench_native.text import counted
from torchbench_native.workflows.common.starvation import cores_taken_from

_SECONDS_BETWEEN_CHECKS = 1


@dataclass
class Contention(Exception):
    """The thread count to compare with instead, and why."""

    threads: int
    notice: Notice


def may_use_fewer_threads(specs: Sequence[ModelSpec], options: StoppingOptions) -> bool:
    """Whether the user left the thread count and the number of calls to us."""
    is_fixed = options.iterations is not None or "OMP_NUM_THREADS" in os.environ
    # A loader's workers would be mistaken for other work.
    is_fixed |= any(each.process.threads or each.work.loader for each in specs)
    is_fixed |= specs[0].source.runs_itself  # a script may set its own thread count
    return not is_fixed and specs[0].workload.calls_model


class ContentionWatch:
    """An `after_round` hook that raises Contention, early enough for starting again to pay."""

    def __init__(self, within_seconds: float) -> None:
        self._within, self._due = within_seconds, float(_SECONDS_BETWEEN_CHECKS)

    def __call__(self, history: History, _is_last: bool) -> None:
        elapsed, samplers = history.elapsed(), history.current.samplers
        if elapsed < self._due or (elapsed > self._within and history.replicates[1:]):
            return
        self._due = elapsed + _SECONDS_BETWEEN_CHECKS
        threads, *different = {each.opened.settings.get("threads", 1) for each in samplers}
        found = (cores_taken_from(history.samplers_of(model)) for model in range(len(samplers)))
        # If the models chose different thread counts, that may be what is being compared.
        if not different and (taken := next(filter(None, found), None)):
            fewer = max(1, min(threads // 2, len(system.usable_cpus()) - math.ceil(taken)))
            raise Contention(fewer, _notice(threads, fewer, taken))


def _notice(threads: int, fewer: int, taken: float) -> Notice:
    message = f"Other work used {taken:.1f} cores, so the models' {threads} threads stalled each "
    message += f"other. They were compared with {counted(fewer, 'thread')} instead."
    advice = "A change in how well a model uses several threads may not show. To keep them all, "
    return Notice("fewer_threads", message, advice + f"add --threads {threads}.")
