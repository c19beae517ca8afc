"""The host's side of timing loads, and of finding out where a load's time and memory go."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

from torchbench_native._native import core
from torchbench_native._native.tape import Tape
from torchbench_native.errors import UsageError
from torchbench_native.measure import allocator, devices, meters, page_cache
from torchbench_native.measure.sampler import Findings, Recorded
from torchbench_native.models import factories, loaders
from torchbench_native.models.spec import Factory, ModelFile, ModelSpec
from torchbench_native.results.notices import Notice

_PROBE_REPEATS = 5
_PROBE_SECONDS = 0.1


class _TimedFile(io.FileIO):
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


def device_notices(spec: ModelSpec, was_started: bool) -> list[Notice]:
    if was_started or not devices.started():
        return []
    message = f"{spec.name} loads onto an accelerator, so its first load includes starting that."
    advice = "Name it with --device, which also waits for it after each load."
    return [Notice("load_starts_device", message, advice)]


class LoadSubject:
    def __init__(self, spec: ModelSpec) -> None:
        if isinstance(spec.source, Factory) and factories.is_instance(spec.source):
            raise UsageError(
                f"{spec.name} is built when its module is imported, so there is no load to repeat.",
                "Name a class or a function that builds it, or use --cold.",
            )
        self._spec, self._loader = spec, loaders.loader_for(spec)
        self._native = spec.runtime in loaders.NATIVE_CALLS
        if self._native:
            assert spec.file is not None
            self._file = (os.fsencode(spec.file.path), str(spec.runtime), spec.device)
            self._work = core.native_load(*self._file)
        else:
            self._work = core.python_load(self._loader.load)
            gc.freeze()  # keeps torch's own objects out of the collection after each load
        on_device = devices.is_accelerator(spec.device)
        self._timer = core.event_timer(str(spec.device)) if on_device else None
        self.settings = {
            "cold": False,
            "runtime": spec.runtime,
            "loader": self._loader.call,
            "device": spec.device,
            "allocator": allocator.configure(spec.allocator),
        }
        self._modules, self._device_was_started = len(sys.modules), devices.started()
        self._faults: list[int] = []
        self._faults_at_start: int | None = None
        self._held: list[tuple[int, int]] = []

    def _count_faults(self) -> None:
        if self._faults_at_start is not None:
            self._faults.append(meters.page_faults() - self._faults_at_start)
            self._faults_at_start = None

    def _before_load(self) -> None:
        self._count_faults()
        loads = len(self._faults)
        # The first two loads fill caches. Later points thin out, as looking has a cost.
        if loads >= (self._held[-1][0] * 1.25 if self._held else 2):
            self._held.append((loads, allocator.held_bytes()))
        if self._spec.allocator == "trim":
            allocator.trim()
        self._faults_at_start = meters.page_faults()

    def record(self, tape: Tape, count: int, batch: int, budget_ns: int | None) -> Recorded:
        with loaders.explained(self._spec.source), meters.metered(count_events=False) as usage:
            core.record(self._work, tape, count, 1, budget_ns, self._before_load, self._timer)
            self._count_faults()
        usage.resident_bytes = meters.status_bytes("VmRSS")
        return Recorded(usage)

    def _memory(self) -> dict[str, int | None]:
        """From one more load, begun with nothing spare in malloc."""
        allocator.trim()
        peak_known = meters.reset_peak_memory()
        on_device = devices.held_bytes()
        resident, read = meters.status_bytes("VmRSS"), meters.bytes_read()
        self._work.run(1)
        read_after, peak = meters.bytes_read(), meters.status_bytes("VmHWM")
        allocator.trim()
        retained = meters.status_bytes("VmRSS")
        on_device = devices.held_bytes() - on_device
        self._work.release()
        return {
            **({"retained_device_bytes": on_device} if on_device else {}),
            "bytes_read": None if read is None or read_after is None else read_after - read,
            "peak_bytes": max(0, peak - resident) if peak_known else None,
            "retained_bytes": max(0, retained - resident) if resident else None,
        }

    def _share_spent_reading(self, file: ModelFile) -> float | None:
        """From further loads through a reader that times itself, where the runtime takes one."""
        shares = []
        for _ in _repeats():
            if self._spec.allocator == "trim":
                allocator.trim()
            if self._spec.runtime in ("jit", "lite") and file.is_zip:
                total, reading = core.split_load(*self._file)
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
        return statistics.median(shares)

    def finish(self, thorough: bool) -> Findings:
        metrics: dict[str, Any] = {"page_faults": self._faults, "held_bytes": self._held}
        imports = loaders.import_notices(self._spec, self._modules)
        if thorough and (file := self._spec.file) is not None:
            reads = [page_cache.time_reading(file.path) for _ in _repeats()]
            metrics["read_limit_ns"] = statistics.median(reads)
            with loaders.explained(self._spec.source):
                metrics["reading_share"] = self._share_spent_reading(file)
                metrics |= self._memory()
        started = device_notices(self._spec, self._device_was_started)
        return Findings(metrics, self._loader.notices() + imports + started)
