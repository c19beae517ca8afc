"""Implements `trace`: runs one batch for each step of torch.profiler's schedule."""

import contextlib
import itertools
import multiprocessing
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch.profiler import record_function

from torchbench_native import protocol
from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.host import opening
from torchbench_native.host.counting.outline import Outline
from torchbench_native.host.counting.recorders import make_recorder, recording
from torchbench_native.host.devices import accelerators
from torchbench_native.host.inputs import batches
from torchbench_native.host.inputs.steady_loader import SteadyLoader, prefetching_of
from torchbench_native.host.instance import Context
from torchbench_native.host.observers.interface import Observer
from torchbench_native.host.observers.trace.recording import TraceRecording
from torchbench_native.host.workloads.forward import backward_from
from torchbench_native.models import trees
from torchbench_native.models.inputs.input_values import Arguments, torch_dtype
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.protocol import Findings, Finish, Request, RunTrace
from torchbench_native.results.contents import Settings
from torchbench_native.results.layers.tables import Tables
from torchbench_native.results.notices import Notice
from torchbench_native.sources.mmengine_config import Config
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax.inputs import Inputs
from torchbench_native.text import counted, inert, storable

_STEADY_SECONDS = 1.5


def _plain(name: str) -> str:
    """Makes a range name safe for JSON, because torch writes it into the trace unescaped."""
    return re.sub(r'["\\]', "_", inert(name))


class Tracer(Observer):
    """Records a torch.profiler trace, passing a new batch to the model in each step."""

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        assert spec.observer is not None and spec.observer.trace is not None
        self._options, self._is_config = spec.observer.trace, isinstance(spec.source, Config)
        self._buffer, self._batch_size = context.buffer, spec.work.batch_size
        self._loader: Iterable[Any] | None = None
        loaded = opening.load(spec, context)
        self._recording = TraceRecording(self._options)
        if self._options.data is not None:
            self._loader = batches.open_loader(self._options.data, self._batch_size)
        elif isinstance(spec.source, Config) and not spec.work.inputs.given:
            self._loader = spec.source.test_batches(self._batch_size or 1, spec.work.seed)
        if self._loader is not None:
            spec = spec.changed(inputs=Inputs(given=True), seq_len=None)
        if self._loader is not None or self._is_config:
            spec = spec.changed(batch_size=None)  # the batches are made here
        if self._is_config and spec.runtime_options.device is None and torch.cuda.is_available():
            spec = spec.changed(device="cuda")
        super().__init__(spec, context, loaded, feeds=False)
        if spec.trains and self.model.module is not None:
            self.model.module.zero_grad()  # keeps the caller's saved gradients from accumulating
        self._waits_for = accelerators.in_use()

    def _too_short(self, count: int) -> UsageError:
        options = self._options
        kept = (
            f" The finished cycles are in {storable(options.log_dir)}."
            if self._recording.written
            else ""
        )
        cycle = f"{options.wait} wait + {options.warmup} warm-up + {options.active} active"
        cause = f"The data has {counted(count, 'batch')}, and the schedule needs {options.steps}"
        advice = f"Lower --batch-size, --wait, --warmup or --active, or give it more data.{kept}"
        return UsageError(f"{cause}: ({cycle}) x {options.repeat}.", advice)

    def _batches(self) -> Iterator[Any]:
        if self._loader is None:
            return map(trees.private_copy, itertools.cycle(self.model.feed.turns))
        length = None
        with contextlib.suppress(TypeError):  # a DataLoader of a stream has no length
            length = len(self._loader) if isinstance(self._loader, Sized) else None
        if length is not None and length < self._options.steps:
            raise self._too_short(length)
        return iter(self._loader)

    def _preprocessed(self, batch: Any) -> Arguments:
        if self._is_config:
            if self._loader is None:
                images = [image for each in trees.tensors(batch) for image in each]
                batch = {"inputs": images * (self._batch_size or 1)}
            model: Any = self.model.module
            return Arguments((), {**model.data_preprocessor(batch, False), "mode": "predict"})
        if self._loader is None:
            fixed: Arguments = batch
            return fixed
        dtype = torch_dtype(self.spec.runtime_options.dtype)
        arguments = batches.as_arguments(batch, self.model.runnable)
        return batches.placed(arguments, self.model.feed.device, dtype)

    @contextlib.contextmanager
    def _module_ranges(self) -> Iterator[None]:
        module = self.model.module
        holds_compiled = module is not None and compile_internals.holds_compiled_code(module)
        compiled = self.spec.runtime_options.compile or holds_compiled
        outline = Outline(
            None if compiled else module,
            self.model.runnable.program,
            marks="always",
            method=self.model.runnable.method,
        )
        recorder = make_recorder(outline, operators=False, device=torch.device("cpu"))
        root = outline.types[0] or self.spec.name
        recorder.range_names = [_plain(path or root) for path in outline.paths]
        self.model.inputs.call = core.python_call(core.observed(0, self.model.forward_pass()))
        with recording(recorder), outline.observed():
            yield

    @contextlib.contextmanager
    def _range(self, name: str) -> Iterator[None]:
        with record_function(name):
            yield
            for device in self._waits_for:  # keeps these kernels out of the next range
                torch.accelerator.synchronize(device)

    def _run_passes(self) -> None:
        call, module, trains = self.model.inputs.call, self.model.module, self.spec.trains
        if trains:
            call.keep_next_output()
        with self._range(protocol.FORWARD_RANGE):
            call.run(1)
        if trains:
            with self._range(protocol.BACKWARD_RANGE):
                backward_from(call.take_output(), self.model)
                if module is not None:  # so that each step's peak includes the gradients
                    module.zero_grad()

    def _run_step(self, step: int, next_batch: Callable[[], Any]) -> None:
        with record_function(protocol.DATA_RANGE):
            try:
                batch = next_batch()
            except StopIteration:
                raise self._too_short(step) from None
        with record_function(protocol.PREPROCESS_RANGE):
            self.model.inputs.hand_over(arguments := self._preprocessed(batch))
        self._run_passes()
        # The batch is released here. Otherwise it would be freed in a step that never saw it
        # allocated.
        self._last_batch = str(arguments)
        self.model.inputs.release_arguments()

    def _steady_wait(self, tables: Tables, workers: int) -> None:
        """Measures the steady-state wait for data, with extra untraced steps.

        The traced steps cannot show it, because workers prefetch more batches than a trace has
        steps.
        """
        assert self._loader is not None
        self.model.inputs.call = core.python_call(self.model.forward_pass())
        loader = SteadyLoader(self._loader, lambda: self._run_step(0, loader.next), 1)
        loader.workers = workers
        try:
            with self.calls.workload.conditions(), contextlib.closing(loader):
                share, steps = loader.share_of_waiting(_STEADY_SECONDS)
        except UsageError:
            if not loader.has_run_out:  # an iterator that can be read only once runs out
                raise
            message = "The data ran out before its workers reached a steady state."
            advice = (
                "Whether a step waits for data is therefore not known. Give the DataLoader itself."
            )
            tables.notices.append(Notice("short_epoch", message, advice))
            return
        tables.metrics |= {"data_share": share, "untraced_steps": steps}
        tables.notices += loader.notices()

    def _trace(self) -> Tables:
        others = set(multiprocessing.active_children())
        source, autotuning = self._batches(), torch.backends.cudnn.benchmark
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, torch.backends.cudnn, "benchmark", autotuning)
            torch.backends.cudnn.benchmark = autotuning and not self._is_config
            stack.enter_context(self.calls.workload.conditions())
            stack.enter_context(self._module_ranges())
            end_step = stack.enter_context(self._recording.running())
            for step in range(self._options.steps):
                self._run_step(step, source.__next__)
                self._waits_for = self._waits_for or accelerators.in_use()
                end_step()
                struct.pack_into("q", self._buffer, 0, step + 1)
        started = set(multiprocessing.active_children()) - others
        del source  # this ends a DataLoader's workers
        tables = self._recording.tables()
        workers = self._workers = prefetching_of(self._loader)[0] or len(started)
        if workers and self._loader is not None and self._recording.written:
            self._steady_wait(tables, workers)
        if self._is_config and self.spec.source.weights is None:
            message = f"{self.spec.name} ran with random weights."
            tables.notices.append(
                Notice("no_checkpoint", message, "Name a checkpoint after the config file.")
            )
        tables.notices += self.model.all_notices
        return tables

    def answer(self, request: Request[Any]) -> object:
        match request:
            case RunTrace():
                return self.calls.with_retries(self._trace)
            case Finish():
                settings: Settings = {"called_from": "Python", "inputs": self._last_batch}
                settings |= {"workers": self._workers} if self._loader is not None else {}
                settings |= {"device": str(self._waits_for[0])} if self._waits_for else {}
                return Findings(settings=settings | {"batch_size": None})
        return super().answer(request)
