"""Records what torch.compile did during a model's calls: time, graph breaks and recompiles."""

import contextlib
import linecache
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from traceback import FrameSummary

import torch

from torchbench_native.host.instance import Instance
from torchbench_native.models import diagnosis
from torchbench_native.models.checkouts.checkout import is_installed
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.protocol import Record, Usage
from torchbench_native.redaction import redacted
from torchbench_native.results.metrics import CodePlace, Metrics
from torchbench_native.results.notices import Notice
from torchbench_native.text import counted, storable

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_PLACES = 50
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep


def _place(file: str, line: int | None, reason: str) -> CodePlace:
    source = storable(redacted(linecache.getline(file, line or 0).strip()))
    file = file.removeprefix(os.getcwd() + os.sep).rpartition("site-packages/")[2]
    reason = re.sub(r"^\d+/\d+: ", "", reason.strip().partition("\n")[0]).partition("  # ")[0]
    return {
        "file": storable(file),
        "line": line or 0,
        "reason": diagnosis.gist(reason, 160),
        "source": source,
    }


def _users_frame(stack: Sequence[FrameSummary]) -> FrameSummary:
    """Returns the innermost frame in the user's code, or else in a library other than torch."""
    outside_torch = [each for each in stack if not each.filename.startswith(_TORCH)]
    return (
        [each for each in outside_torch if not is_installed(each.filename)]
        or outside_torch
        or stack
    )[-1]


class CompileWatch:
    """Tracks the compilation that happens during each block of one model's calls.

    It looks only at those blocks, because other models may compile in the same process.
    """

    def __init__(self) -> None:
        self._graphs = self._later_graphs = self._blocks = self._cache_hits = 0
        self._compiling_ns, self._compiling_calls = 0.0, 0
        self._steady_ns: float | None = None
        self._breaks: list[CodePlace] = []
        self._recompiles: list[CodePlace] = []

    @classmethod
    def since_the_start(cls) -> Metrics:
        """The graph breaks and recompiles of the whole process, which holds one script."""
        watch = cls()
        watch._graphs_before = watch._hits_before = watch._breaks_before = 0
        watch._guards_before, watch._abandoned_before, watch._blocks = {}, set(), 1
        watch.after_block(0, 0)
        return watch._places()

    def before_block(self) -> None:
        self._graphs_before = compile_internals.compiled_graphs()
        self._hits_before = compile_internals.compile_cache_hits()
        self._breaks_before = len(compile_internals.graph_breaks())
        self._guards_before = compile_internals.failed_guards()
        self._abandoned_before = compile_internals.abandoned_functions()

    @property
    def compiled_in_block(self) -> int:
        return compile_internals.compiled_graphs() - self._graphs_before

    def _new_breaks(self) -> Iterator[CodePlace]:
        for each in compile_internals.graph_breaks()[self._breaks_before :]:
            if each.user_stack:
                frame = _users_frame(each.user_stack)
                yield _place(frame.filename, frame.lineno, each.reason)

    def _new_recompiles(self) -> Iterator[CodePlace]:
        for code, reasons in compile_internals.failed_guards().items():
            if code.co_filename.startswith(_OURS):  # the compiler has traced into a hook
                continue
            new = reasons[len(self._guards_before.get(code, ())) :]
            # Each recompile gives a reason for every earlier version, so only the first is new.
            for reason in [each for each in new if re.match(r"\d+/0: ", each)] or new[:1]:
                yield _place(code.co_filename, code.co_firstlineno, reason)

    def after_block(self, elapsed_ns: float, calls: int) -> None:
        abandoned = compile_internals.abandoned_functions() - self._abandoned_before
        # torch 2.9 also tries to compile the code with which we count an uncompiled function.
        self._breaks += (_place(*e) for e in sorted(abandoned) if not e[0].startswith(_OURS))
        if graphs := self.compiled_in_block:
            self._graphs += graphs
            self._cache_hits += compile_internals.compile_cache_hits() - self._hits_before
            self._compiling_ns += elapsed_ns
            self._compiling_calls += calls
            self._breaks += self._new_breaks()
            # In the first block, a failed guard may belong to another copy of the model.
            if self._blocks:
                self._later_graphs += graphs
                self._recompiles += self._new_recompiles()
        elif calls:
            self._steady_ns = elapsed_ns / calls
        self._blocks += 1

    def _places(self) -> Metrics:
        if not self._graphs and not self._breaks:
            return {}
        breaks = {(each["file"], each["line"]): each for each in reversed(self._breaks)}
        return {
            "graph_breaks": [breaks[key] for key in sorted(breaks)][:_MOST_PLACES],
            "recompiles": self._recompiles[:_MOST_PLACES],
        }

    def metrics(self) -> Metrics:
        if not self._graphs:
            return self._places()
        own_work = self._compiling_calls * (self._steady_ns or 0)
        return {
            "compile_ns": max(0, self._compiling_ns - own_work),
            "compile_cached": self._cache_hits > 0,
            "compiled_graphs": self._graphs,
            **self._places(),
        }

    def notices(self, name: str) -> list[Notice]:
        if not self._later_graphs:
            return []
        again = counted(self._later_graphs, "time")
        message = f"{name} was recompiled {again} after its first call."
        advice = (
            "Each new input shape may also cause a recompile in production. Try "
            "torch.compile(dynamic=True)."
        )
        return [Notice("recompiled", message, advice)]


@dataclass
class EagerOrCompiled(Instance):
    """Calls a compiled model. If `eager` is set, the calls run its Python code uncompiled."""

    calls: Instance
    eager: bool

    def record(self, request: Record) -> Usage:
        with compile_internals.running_eagerly() if self.eager else contextlib.nullcontext():
            return self.calls.record(request)
