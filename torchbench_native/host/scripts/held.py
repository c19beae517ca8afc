"""Answers the coordinator's requests inside a script that is held between two steps."""

import struct
from typing import Any

import torch

from torchbench_native import protocol
from torchbench_native._native import core
from torchbench_native.host.compilation import CompileWatch
from torchbench_native.host.instance import torch_setup
from torchbench_native.host.observers.lines import observer as lines
from torchbench_native.host.observers.lines.workers import LoaderWorkers
from torchbench_native.host.own_code import OwnCode
from torchbench_native.host.reference import ReferenceWork
from torchbench_native.host.scripts import hooks, tracing
from torchbench_native.host.scripts.layers import ScriptLayers
from torchbench_native.host.scripts.overlay import Overlay
from torchbench_native.host.scripts.steps import OutOfSteps, Step, Steps, Task
from torchbench_native.host.scripts.timing import Run, ScriptTiming
from torchbench_native.host.tuning.tuner import Tuner
from torchbench_native.models.checkouts.checkout_imports import OtherCopies
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec


class _ObservedSteps(lines.Workload):
    """A script's steps, as the observer of lines runs them."""

    is_called_by_us = False

    def __init__(self, timing: ScriptTiming, workers: LoaderWorkers) -> None:
        self._timing, self.workers, self.device = timing, workers, timing.steps.device
        # The first process of a short script is cheaper to replace than to sample too briefly.
        self.ends_early = OutOfSteps if timing.steps.length is not None else ()

    @property
    def part(self) -> str:
        return hooks.PART_NAMES[self._timing.steps.hooks.part]

    def settle(self) -> Task[None]:
        self._timing.note_slowed_steps()
        yield from self._timing.settle()

    def step(self) -> Task[bool]:
        step: Step = yield from self._timing.steps.next()
        return self._timing.occasions.is_ordinary(step, is_timed=False)


class HeldScript:
    """The instances of one script's process. Handle 0 is its plain steps."""

    def __init__(
        self,
        steps: Steps,
        workers: LoaderWorkers,
        overlay: Overlay,
        others: OtherCopies | None,
        tuner: Tuner | None,
    ) -> None:
        self.timing, self._workers = ScriptTiming(steps, workers), workers
        self._overlay, self._others, self._tuner = overlay, others, tuner
        self._beside: dict[int, Run | ReferenceWork] = {}
        self._own_code: OwnCode | None = None
        self._layers: ScriptLayers | None = None

    def _opened(self, handle: int) -> protocol.Opened:
        return protocol.Opened(handle, torch_setup(), clock_ns=core.clock_granularity_ns())

    def _open(self, spec: ModelSpec) -> Task[protocol.Opened]:
        self._spec = spec
        if spec.checkout and self._others:
            self._own_code = OwnCode(spec, spec.checkout, self._others)
            self._own_code.check()
        settings = yield from self.timing.describe()
        opened = self._opened(0)
        opened.settings = {**settings, "threads": opened.environment["threads"]}
        if settings["mode"] == "inference" and self.timing.steps.hooks.optimizers_made:
            message = f"{spec.name} has an optimiser, but no training was seen in these steps."
            advice = "If it trains later, name that step with --step FILE.py:FUNCTION."
            opened.notices.append(Notice("not_training", message, advice))
        return opened

    def _add(self, instance: Run | ReferenceWork) -> protocol.Opened:
        self._beside[handle := len(self._beside) + 1] = instance
        return self._opened(handle)

    def _losses(self) -> protocol.Outputs:
        if not any(losses := self.timing.steps.hooks.losses[:-1]):
            return {}
        # One tensor for each, so that each loss is judged on its own scale.
        return {f"/{i}": ((), "float64", struct.pack("d", e)) for i, e in enumerate(losses)}

    def _finish(self) -> protocol.Findings:
        findings = protocol.Findings(self.timing.metrics() | CompileWatch.since_the_start())
        if self._own_code:
            self._own_code.finish(findings)
        return findings

    @property
    def layers(self) -> ScriptLayers:
        self._layers = self._layers or ScriptLayers(self.timing, self._spec.name)
        return self._layers

    def _lines(self, request: protocol.ObserveLines) -> Task[Metrics]:
        found = yield from lines.observe(_ObservedSteps(self.timing, self._workers), request)
        self.timing.note_slowed_steps()
        return found

    def answer(self, request: protocol.Request[Any], handle: int | None) -> Task[object]:
        beside = self._beside.get(handle or 0)
        if isinstance(beside, ReferenceWork):
            return beside.answer(request)
        match request:
            case protocol.Open():
                return (yield from self._open(request.spec))
            case protocol.Record():
                return (yield from self.timing.record(request, beside))
            case protocol.OpenReference():
                return self._add(ReferenceWork())
            case protocol.OpenObserved():
                return self._add(self.layers.observed(request.operators))
            case protocol.CountCall():
                return (yield from self.layers.count())
            case protocol.ForgetTimes():
                self.layers.forget()
                return None
            case protocol.GetTables():
                return (yield from self.layers.tables(request))
            case protocol.ObserveLines():
                return (yield from self._lines(request))
            case protocol.RunTrace():
                assert self._spec.observer is not None and self._spec.observer.trace is not None
                return (
                    yield from tracing.trace(self.timing, self._spec.observer.trace, self._overlay)
                )
            case protocol.GetTraits() | protocol.GetEvidence() if self._tuner:
                return self._tuner.answer(request, self.timing.steps.device or torch.device("cpu"))
            case protocol.GetOutput():
                return self._losses()
            case protocol.Finish():
                return self._finish()
        raise NotImplementedError(f"A script cannot answer {request}")
