"""Cold starts: each sample is a new interpreter, with the file out of the page cache."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

from torchbench_native.errors import NoInputsError
from torchbench_native.measure import environment, load_cautions, page_cache
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.sampler import Opened, Sampler
from torchbench_native.measure.trial import keeping_partial, once_each
from torchbench_native.measure.workers import Child, Worker
from torchbench_native.models import inspection
from torchbench_native.models.spec import ModelSpec
from torchbench_native.results.model import (
    COLD_PHASES,
    UNTIL_FIRST_ANSWER,
    Benchmark,
    Result,
    Run,
    Series,
)
from torchbench_native.results.notices import Notice
from torchbench_native.text import duration

_STEADY_CALLS = 10
_STEADY_NS = 0.2e9


class ColdStarts:
    def __init__(self, spec: ModelSpec, worker: Worker) -> None:
        self.spec, self.worker = spec, worker
        self.machine = environment.machine()
        self.model = inspection.inspect(spec)
        self.starts: list[dict[str, float]] = []
        self.steady: list[list[float]] = []
        self.still_cached: list[float | None] = []
        self.peaks: list[int | None] = []
        self.opened: list[Opened] = []
        self.notices: list[Notice] = []
        self.metrics: dict[str, Any] = {}

    def _forwards(self, child: Child, phases: dict[str, float], calls: int) -> list[float]:
        """Adds the forward phases, and returns the steady calls."""
        host = child.host(self.spec.name)
        began = time.monotonic_ns()
        try:
            self.spec.require_runnable()
            opened = host.open_cold(self.spec)
        except NoInputsError as error:
            if self.spec.inputs.given:
                raise
            message = f"The cold start stops at the load: {error.cause}"
            self.notices.append(Notice("no_forward", message, error.advice))
            return []
        finally:
            phases["harness"] += time.monotonic_ns() - began
        self.opened.append(opened)
        phases["load"] += opened.converting_ns
        phases["harness"] -= opened.converting_ns
        sampler = Sampler(host, self.worker.tape, opened)
        phases["first_forward"], phases["second_forward"] = sampler.take(2, warmup=True)
        steady = sampler.take(calls, budget_ns=_STEADY_NS)
        phases["steady"] = sum(steady)
        return steady

    def sample(self) -> None:
        still_cached = self._evict()
        began = time.monotonic_ns()  # one clock for every process on the machine
        child = self.worker.spawn(fresh=True)
        stamps = child.start()
        if stamps["compiled"]:  # building the extension is no part of a cold start
            child.end()
            self.sample()
            return
        phases: dict[str, float] = {
            "interpreter": stamps["started"] - began,
            "import": stamps["torch_imported"] - stamps["started"],
            "harness": time.monotonic_ns() - stamps["torch_imported"],
        }
        self._load_and_call(child, began, phases, _STEADY_CALLS)
        self.still_cached.append(still_cached)

    def sample_after_import(self) -> None:
        """In a fork of a worker that has imported only torch, and up to the second call."""
        still_cached, child = self._evict(), self.worker.spawn()
        child.start()
        self._load_and_call(child, time.monotonic_ns(), {"harness": 0}, 0)
        self.still_cached.append(still_cached)

    def _evict(self) -> float | None:
        return page_cache.evict(self.spec.file.path) if self.spec.file else None

    def _load_and_call(
        self, child: Child, began: int, phases: dict[str, float], calls: int
    ) -> None:
        spec = self.spec
        opened, loading = child.host(f"Loading {spec.name}").load_cold(spec)
        self.opened.append(opened)
        phases |= loading
        steady = self._forwards(child, phases, calls)
        ending = time.monotonic_ns()
        self.peaks.append(child.host(spec.name).peak_since_load())
        child.end()
        ended = time.monotonic_ns()
        answer = sum(phases.get(phase, 0) for phase in UNTIL_FIRST_ANSWER)
        self.starts.append(
            {**phases, "exit": ended - ending, "cold_start": answer, "wall": ended - began}
        )
        self.steady.append(steady)

    def measure_limit(self) -> None:
        if self.spec.file is not None and self.starts:
            page_cache.evict(self.spec.file.path)
            limit = self.metrics["read_limit_ns"] = page_cache.time_reading(self.spec.file.path)
            self.metrics["ratio_to_limit"] = (
                statistics.median(s["load"] for s in self.starts) / limit
            )

    def _lazy_notices(self) -> list[Notice]:
        if not self.spec.mapped or "read_limit_ns" not in self.metrics:
            return []
        if "first_forward" in self.starts[0]:
            return [
                load_cautions.lazy(self.spec, "", "Read the load and the first forward together.")
            ]
        detail = f"Reading them from disk takes {duration(self.metrics['read_limit_ns'])}."
        return [load_cautions.lazy(self.spec, detail, "Expect that on top of the load.")]

    def result(self) -> Result:
        present = [p for p in (*COLD_PHASES, "wall") if self.starts and p in self.starts[0]]
        series = [
            Series(
                phase, "ns", [Run(i, samples=[start[phase]]) for i, start in enumerate(self.starts)]
            )
            for phase in ("cold_start", *present)
        ]
        if any(self.steady):
            runs = [Run(index, samples=samples) for index, samples in enumerate(self.steady)]
            series.append(Series("forward", "ns", runs))
        conditions: dict[str, Any] = {}
        settings: dict[str, Any] = {"cold": True}
        notices = list(self.notices)
        for opened in self.opened[:2]:
            conditions |= opened.environment
            settings |= opened.environment | opened.settings
            notices += opened.notices
        notices += load_cautions.about_eviction(self.spec, self.still_cached) + self._lazy_notices()
        metrics = {**self.metrics, "still_cached": self.still_cached}
        if peaks := [peak for peak in self.peaks if peak is not None]:
            metrics["peak_bytes"] = statistics.median(peaks)
        benchmark = Benchmark(self.spec.name, self.model, series, settings, metrics)
        return Result([benchmark], conditions | self.machine, once_each(notices))


def measure_cold(
    spec: ModelSpec, plan: Plan, on_start: Callable[[], None], pool: WorkerPool | None = None
) -> Result:
    assert plan.iterations is not None
    with (pool or WorkerPool()).bare(spec, plan.timeout) as worker:
        starts = ColdStarts(spec, worker)
        worker.wait_until_ready()
        on_start()
        with keeping_partial(starts.result):
            for done in range(plan.iterations):
                starts.sample()
                plan.progress((done + 1) / plan.iterations)
            starts.measure_limit()
        return starts.result()
