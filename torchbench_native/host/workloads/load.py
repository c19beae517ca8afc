"""One sample is a load of the model. Extra loads then break down its time and memory."""

import contextlib
import gc
import io
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from torchbench_native import system
from torchbench_native._native import core
from torchbench_native.errors import UsageError
from torchbench_native.host import meters, opening
from torchbench_native.host.devices import accelerators
from torchbench_native.host.instance import Context, Instance
from torchbench_native.models.diagnosis import explained
from torchbench_native.models.files import ModelFile
from torchbench_native.protocol import ExplainLoad, Findings, Opened, Record, Request, Usage
from torchbench_native.results.contents import AllocatorState, Settings
from torchbench_native.results.metrics import Metrics
from torchbench_native.spec import ModelSpec
from torchbench_native.stats.order import median

_MALLOC_VARIABLES = ("MALLOC_", "GLIBC_TUNABLES", "THP_MEM_ALLOC_ENABLE")
_PROBE_REPEATS = 5
_PROBE_SECONDS = 0.1


class _TimedFile(io.FileIO):
    """A file that adds up the time spent reading it."""

    reading_ns = 0

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.monotonic_ns()
        yield
        self.reading_ns += time.monotonic_ns() - start

    def read(self, size: int | None = -1) -> bytes:
        with self._timed():
            return super().read(size)

    def readinto(self, buffer: Any) -> int:
        with self._timed():
            return super().readinto(buffer)


def _repeats() -> Iterator[None]:
    deadline = time.monotonic() + _PROBE_SECONDS
    for _ in range(_PROBE_REPEATS):
        yield
        if time.monotonic() > deadline:
            return


def _set_allocator(mode: str) -> AllocatorState:
    name = system.malloc_name()
    if mode != "default" and name != "glibc":
        raise UsageError(
            f"--allocator {mode} needs glibc's malloc, not {name}.", "Leave --allocator out."
        )
    if mode == "keep":
        system.keep_freed_memory()
    tuning = {key: value for key, value in os.environ.items() if key.startswith(_MALLOC_VARIABLES)}
    return {"name": name, "mode": mode, "tuning": tuning}


class Load(Instance):
    """Loads the model repeatedly. Destroying each copy is timed separately."""

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        opening.prepare(spec, context)
        spec.source.refuse_repeated_loads()
        self._spec, self._buffer, self._loader = spec, context.buffer, spec.loader()
        if self._loader.native:
            self._work = self._loader.native()
        else:
            self._work = core.python_load(self._loader.load)
            gc.freeze()  # keeps torch's own objects out of the collection after each load
        self._timer = accelerators.load_timer(spec.runtime_options.device)
        self._allocator = _set_allocator(spec.work.allocator)
        self._modules, self._device_was_started = len(sys.modules), accelerators.started()
        self._faults: list[int] = []
        self._faults_at_start: int | None = None
        self._held: list[tuple[int, int]] = []

    def opened(self) -> Opened:
        spec, call = self._spec, self._loader.call
        settings: Settings = {"cold": False, "runtime": spec.runtime.name, "loader": call}
        settings |= {"device": spec.runtime_options.device, "allocator": self._allocator}
        return Opened(settings=settings | self._loader.settings | spec.source.settings())

    def _count_faults(self) -> None:
        if self._faults_at_start is not None:
            self._faults.append(system.page_faults() - self._faults_at_start)
            self._faults_at_start = None

    def _before_load(self) -> None:
        self._count_faults()
        loads = len(self._faults)
        # The first two loads fill caches, so they are skipped. Later readings are spaced ever more
        # widely, because each has a cost.
        if loads >= (self._held[-1][0] * 1.25 if self._held else 2):
            self._held.append((loads, system.held_bytes()))
        if self._spec.work.allocator == "trim":
            system.give_freed_memory_back()
        self._faults_at_start = system.page_faults()

    def record(self, request: Record) -> Usage:
        count, budget_ns, before = request.count, request.budget_ns, self._before_load
        with explained(self._spec.source.file), meters.metered(count_events=False) as usage:
            core.record(self._work, self._buffer, count, 1, budget_ns, before, self._timer)
            self._count_faults()
        usage.resident_bytes = system.status_bytes("VmRSS")
        return usage

    def _memory(self) -> Metrics:
        """Measures memory with one more load, after malloc has returned its free memory."""
        system.give_freed_memory_back()
        peak_known = system.reset_peak_memory()
        on_device = accelerators.held_bytes()
        resident, read = system.status_bytes("VmRSS"), system.bytes_read()
        self._work.run(1)
        read_after, peak = system.bytes_read(), system.status_bytes("VmHWM")
        system.give_freed_memory_back()
        retained = system.status_bytes("VmRSS")
        on_device = accelerators.held_bytes() - on_device
        self._work.release()
        metrics: Metrics = {"retained_device_bytes": on_device} if on_device else {}
        return metrics | {
            "bytes_read": None if read is None or read_after is None else read_after - read,
            "peak_bytes": max(0, peak - resident) if peak_known else None,
            "retained_bytes": max(0, retained - resident) if resident else None,
        }

    def _share_spent_reading(self, file: ModelFile) -> float | None:
        """Measures the share of a load that is spent reading, with extra loads from a timed file.

        Returns None if the runtime cannot load that way.
        """
        shares = []
        for _ in _repeats():
            if self._spec.work.allocator == "trim":
                system.give_freed_memory_back()
            if self._loader.split:
                total, reading = self._loader.split()
            elif self._loader.load_stream is not None and file.is_zip:
                with _TimedFile(file.path) as stream:
                    start = time.monotonic_ns()
                    model = self._loader.load_stream(stream)
                    total, reading = time.monotonic_ns() - start, stream.reading_ns
                del model
                gc.collect()
            else:
                return None
            shares.append(reading / total)
        return median(shares)

    def _explain(self) -> Metrics:
        if (file := self._spec.source.weights) is None:
            return {}
        limit = median([file.time_reading() for _ in _repeats()])
        with explained(self._spec.source.file):
            share = self._share_spent_reading(file)
            return {"read_limit_ns": limit, "reading_share": share, **self._memory()}

    def finish(self, first: bool) -> Findings:
        notices = opening.first_load_notices(self._spec, self._modules, self._device_was_started)
        notices = self._loader.notices() + notices
        return Findings(notices=notices, page_faults=self._faults, held_bytes=self._held)

    def answer(self, request: Request[Any]) -> object:
        return self._explain() if isinstance(request, ExplainLoad) else super().answer(request)
