"""Starts a comparison or a sweep again with fewer threads, if other work takes the cores."""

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

    @classmethod
    def of(cls, threads: int, taken: float) -> "Contention":
        """For models with this many threads, beside other work that took this many cores."""
        fewer = max(1, min(threads // 2, len(system.usable_cpus()) - math.ceil(taken)))
        message = f"Other work used {taken:.1f} cores, so the models' {threads} threads stalled "
        message += f"each other. They were compared with {counted(fewer, 'thread')} instead."
        advice = "A change in how well a model uses several threads may not show. "
        advice += f"To keep them all, add --threads {threads}."
        return cls(fewer, Notice("fewer_threads", message, advice))


def may_use_fewer_threads(specs: Sequence[ModelSpec], options: StoppingOptions) -> bool:
    """Whether the user left the thread count and the number of calls to us."""
    is_fixed = options.iterations is not None or "OMP_NUM_THREADS" in os.environ
    # A loader's workers would be mistaken for other work.
    is_fixed |= any(each.process.threads or each.work.loader for each in specs)
    is_fixed |= specs[0].source.runs_itself  # a script may set its own thread count
    return not is_fixed and specs[0].workload.calls_model


class ContentionWatch:
    """An `after_round` hook that raises Contention.

    It does so even at the very end, since stalled threads give a precise ratio that is wrong.
    """

    def __init__(self) -> None:
        self._due = float(_SECONDS_BETWEEN_CHECKS)

    def __call__(self, history: History, ends_replicate: bool) -> None:
        elapsed, samplers = history.elapsed(), history.current.samplers
        if elapsed < self._due and not ends_replicate:
            return
        self._due = elapsed + _SECONDS_BETWEEN_CHECKS
        threads, *different = {each.opened.settings.get("threads", 1) for each in samplers}
        found = (cores_taken_from(history.samplers_of(model)) for model in range(len(samplers)))
        # If the models chose different thread counts, that may be what is being compared.
        if not different and (taken := next(filter(None, found), None)):
            raise Contention.of(threads, taken)
