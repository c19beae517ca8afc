"""Runs torch.profiler's schedule, and keeps track of the files that it writes."""

import contextlib
import os
import socket
import time
import warnings
from collections.abc import Callable, Iterator

import torch

from torchbench_native.errors import UsageError
from torchbench_native.options import TraceOptions
from torchbench_native.results.layers.tables import Tables


class TraceRecording:
    """One run of the schedule. A cycle that a failure cuts short is not written."""

    def __init__(self, options: TraceOptions) -> None:
        if options.nvtx and not torch.cuda.is_available():
            advice = "Leave --nvtx out to write a trace file instead."
            raise UsageError("--nvtx needs a CUDA device.", advice)
        self._options, self._step_is_whole = options, False
        self.written: list[str] = []

    def _export(self, profiler: torch.profiler.profile) -> None:
        """Writes a trace as tensorboard_trace_handler would, but also records the file's name."""
        if self._step_is_whole:
            folder = os.path.expanduser(self._options.log_dir)
            os.makedirs(folder, exist_ok=True)
            name = f"{socket.gethostname()}_{os.getpid()}.{time.time_ns()}.pt.trace.json"
            profiler.export_chrome_trace(path := os.path.join(folder, name))
            self.written.append(path)

    @contextlib.contextmanager
    def running(self) -> Iterator[Callable[[], None]]:
        """Context manager that runs the profiler, and yields the function that ends a step."""
        options = self._options
        if options.nvtx:
            with torch.autograd.profiler.emit_nvtx(record_shapes=True):
                yield lambda: None
            return

        def end_step() -> None:
            self._step_is_whole = True
            profiler.step()
            self._step_is_whole = False

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Profiler (clears events|won't be using warmup)")
            counts = {key: getattr(options, key) for key in ("wait", "warmup", "active", "repeat")}
            with torch.profiler.profile(
                schedule=torch.profiler.schedule(**counts),
                on_trace_ready=self._export,
                record_shapes=True,
                profile_memory=True,
                with_stack=True,
            ) as profiler:
                yield end_step

    def tables(self) -> Tables:
        """Names the files, which the coordinator reads."""
        return Tables(metrics={"traces": self.written})
