"""The host's side of `trace`: one batch for each step of torch.profiler's schedule."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import re
import socket
import struct
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch.profiler import record_function

from torchbench_native._native import core
from torchbench_native._native.tape import Tape
from torchbench_native.analysis import trace_summary
from torchbench_native.analysis.observation import make_recorder, recording
from torchbench_native.analysis.outline import Outline
from torchbench_native.errors import UsageError
from torchbench_native.measure import devices
from torchbench_native.measure.forward_subject import ForwardSubject
from torchbench_native.models import batches, mmengine_configs, torch_private, trees
from torchbench_native.models.input_syntax import Inputs
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.spec import Config, ModelSpec
from torchbench_native.results.notices import Notice
from torchbench_native.results.tables import Tables
from torchbench_native.text import counted, inert, storable


def _plain(name: str) -> str:
    """torch writes a range's name into its JSON unescaped."""
    return re.sub(r'["\\]', "_", inert(name))


class TraceSubject(ForwardSubject):
    def __init__(
        self, spec: ModelSpec, loaded: Any, undo: contextlib.ExitStack, cold: bool, protect: bool
    ) -> None:
        assert spec.tracing is not None
        self._tracing, self._is_config = spec.tracing, isinstance(spec.source, Config)
        self._loader: Iterable[Any] | None = None
        if self._tracing.nvtx and not torch.cuda.is_available():
            raise UsageError("--nvtx needs a CUDA device.", "Leave it out, for a trace to open.")
        if self._tracing.data is not None:
            self._loader = batches.open_loader(self._tracing.data, self._tracing.batch_size)
        elif self._is_config and not spec.inputs.given:
            self._loader = mmengine_configs.test_batches(spec, self._tracing.batch_size or 1)
        if self._loader is not None:
            spec = dataclasses.replace(spec, inputs=Inputs(given=True))
        if self._is_config and spec.device is None and torch.cuda.is_available():
            spec = dataclasses.replace(spec, device="cuda")
        super().__init__(spec, loaded, undo, cold, protect)
        self._written: list[str] = []
        self._waits_for = devices.in_use()

    def _feed(self, original: Arguments) -> Arguments:
        """Each step hands its own batch over."""
        return original

    def _too_short(self, count: int) -> UsageError:
        plan = self._tracing
        kept = f" The finished cycles are in {storable(plan.folder)}." * bool(self._written)
        return UsageError(
            f"The data has {counted(count, 'batch')}, and the schedule needs {plan.steps}: "
            f"({plan.wait} wait + {plan.warmup} warm-up + {plan.active} active) x {plan.repeat}.",
            f"Lower --batch-size, --wait, --warmup or --active, or give it more data.{kept}",
        )

    def _batches(self) -> Iterator[Any]:
        if self._loader is None:
            return map(trees.private_copy, itertools.cycle(self.feed.turns))
        length = None
        with contextlib.suppress(TypeError):  # a DataLoader of a stream has none
            length = len(self._loader) if isinstance(self._loader, Sized) else None
        if length is not None and length < self._tracing.steps:
            raise self._too_short(length)
        return iter(self._loader)

    def _preprocessed(self, batch: Any) -> Arguments:
        if self._is_config:
            if self._loader is None:
                images = [image for each in trees.tensors(batch) for image in each]
                batch = {"inputs": images * (self._tracing.batch_size or 1)}
            model: Any = self._model.module
            return Arguments((), {**model.data_preprocessor(batch, False), "mode": "predict"})
        if self._loader is None:
            fixed: Arguments = batch
            return fixed
        dtype = getattr(torch, self._spec.dtype) if self._spec.dtype else None
        placed: Arguments = trees.map_tensors(
            lambda each: each.to(self.feed.device, dtype if each.is_floating_point() else None),
            batches.as_arguments(batch, self._model),
        )
        return placed

    def _export(self, profiler: torch.profiler.profile) -> None:
        """In the layout of tensorboard_trace_handler, which does not tell the file's name."""
        if self._step_is_whole:
            folder = os.path.expanduser(self._tracing.folder)
            os.makedirs(folder, exist_ok=True)
            name = f"{socket.gethostname()}_{os.getpid()}.{time.time_ns()}.pt.trace.json"
            profiler.export_chrome_trace(path := os.path.join(folder, name))
            self._written.append(path)

    @contextlib.contextmanager
    def _profiling(self) -> Iterator[Callable[[], None]]:
        """Gives the function that ends a step."""
        plan = self._tracing
        if plan.nvtx:
            with torch.autograd.profiler.emit_nvtx(record_shapes=True):
                yield lambda: None
            return
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Profiler (clears events|won't be using warmup)")
            with torch.profiler.profile(
                schedule=torch.profiler.schedule(
                    wait=plan.wait, warmup=plan.warmup, active=plan.active, repeat=plan.repeat
                ),
                on_trace_ready=self._export,
                record_shapes=True,
                profile_memory=True,
                with_stack=True,
            ) as profiler:
                yield profiler.step

    @contextlib.contextmanager
    def _module_ranges(self) -> Iterator[None]:
        module = self._model.module
        compiled = self._spec.compile or (module and torch_private.holds_compiled_code(module))
        outline = Outline(None if compiled else module, self._model.program, marks="always")
        recorder = make_recorder(outline, operators=False, device=torch.device("cpu"))
        root = outline.types[0] or self._spec.name
        recorder.range_names = [_plain(path or root) for path in outline.paths]
        self._call = core.python_call(core.observed(0, self._step(self._model)))
        with recording(recorder), outline.observed():
            yield

    def _run_step(self, step: int, source: Iterator[Any]) -> None:
        with record_function(trace_summary.DATA):
            if (batch := next(source, source)) is source:
                raise self._too_short(step)
        with record_function(trace_summary.PREPROCESS):
            self._hand_over(self._preprocessed(batch))
        with record_function(trace_summary.FORWARD):
            self._call.run(1)
            for device in self._waits_for:  # or its kernels would lie in the next step
                torch.accelerator.synchronize(device)
        # A batch that outlived its step would be freed in one that never saw it allocated.
        self._last_batch = str(self._given)
        self._given = self._fed = Arguments((), {})
        self._call.feed((), {})

    def trace(self, tape: Tape) -> Tables:
        source, autotuning = self._batches(), torch.backends.cudnn.benchmark
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, torch.backends.cudnn, "benchmark", autotuning)
            torch.backends.cudnn.benchmark = autotuning and not self._is_config
            stack.enter_context(self._conditions())
            stack.enter_context(self._module_ranges())
            self._step_is_whole = False
            end_step = stack.enter_context(self._profiling())
            for step in range(self._tracing.steps):
                self._run_step(step, source)
                self._waits_for = self._waits_for or devices.in_use()
                self._step_is_whole = True
                end_step()
                self._step_is_whole = False
                struct.pack_into("q", tape, 0, step + 1)
        tables = Tables()
        if self._written:
            tables = trace_summary.summarise(self._written, from_loader=self._loader is not None)
        tables.metrics |= {
            "traces": list(map(storable, self._written)),
            "last_batch": self._last_batch,
        }
        if self._is_config and self._spec.checkpoint is None:
            message = f"{self._spec.name} ran with random weights."
            tables.notices.append(Notice("no_checkpoint", message, "Name a checkpoint after it."))
        tables.notices += self.notices
        return tables
