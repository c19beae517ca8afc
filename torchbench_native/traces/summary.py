"""Turns one process's trace into a Benchmark."""

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

import numpy as np

from torchbench_native.results.contents import Settings
from torchbench_native.results.details.trace import TraceDetails
from torchbench_native.results.metrics import Metrics
from torchbench_native.results.model import Benchmark, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import RECORDED
from torchbench_native.text import counted, storable
from torchbench_native.traces import overview
from torchbench_native.traces.causes import Causes
from torchbench_native.traces.events import ANNOTATION, MEMORY, PYTHON, Events
from torchbench_native.traces.steps import Steps
from torchbench_native.traces.tables import TraceTables


def _device_name(steps: Steps) -> str | None:
    devices = steps.trace.metadata.get("deviceProperties")
    if not steps.has_device or not isinstance(devices, list):
        return None
    used = steps.trace.threads[steps.trace.thread[steps.on_device[0]]][0]
    named = [each for each in devices if isinstance(each, dict) and each.get("name")]
    found = next((each for each in named if each.get("id") == used), next(iter(named), None))
    return storable(str(found["name"])) if found else None


def _device_metrics(steps: Steps) -> Metrics:
    compute, with_communication, busy = steps.covers.values()
    return {
        "device_span_ns": int(busy.end[-1] - busy.start[0]),
        "device_busy_ns": busy.total,
        "exposed_communication_ns": with_communication.total - compute.total,
        "earlier_work_ns": int(steps.trace.duration(steps.on_device[steps.step_of_work < 0]).sum()),
    }


def _memory_metrics(trace: Events) -> Metrics:
    found, events = {}, trace.of_kind(MEMORY)
    events = events[np.argsort(trace.start[events], kind="stable")]
    for key, on_device in (("peak_bytes", False), ("peak_device_bytes", True)):
        if len(own := events[(trace.external_id[events] != 0) == on_device]):
            found[key] = max(0, int(np.cumsum(trace.link[own]).max()))
    return cast(Metrics, found)


class TraceSummary:
    """The analysis of one process's files."""

    def __init__(self, trace: Events) -> None:
        self.steps = Steps(trace)
        self.tables = TraceTables(self.steps)

    def benchmark(self, name: str) -> Benchmark:
        steps, tables = self.steps, self.tables
        times = {"step": steps.end - steps.start, **steps.parts()}
        series = [Series(phase, "ns", [Run(0, samples=ns.tolist())]) for phase, ns in times.items()]
        modules, operators = tables.modules(), tables.operators()
        metrics: Metrics = {"rows": "modules" if modules else "operators"}
        metrics |= _memory_metrics(steps.trace) | (
            _device_metrics(steps) if steps.has_device else {}
        )
        if modules:
            metrics["share_in_modules"] = tables.share_in_modules()
        settings: Settings = {"device_name": _device_name(steps), "step": steps.found_by}
        details = TraceDetails(tables.cells(), tables.kernels(), [], [])
        details.is_cut_off = any(each.is_cut_off for each in steps.trace.files)
        if not details.is_cut_off:  # missing events would look like idle time
            causes = Causes(steps)
            details.gaps, details.causes = causes.longest_gaps(), causes.causes()
        details.overview_ns, details.overview = overview.lanes(steps)
        found = Benchmark(
            name, {"format": "trace"}, series, settings, metrics, workload=RECORDED.name
        )
        found.layers, found.operators, found.trace = modules or operators, operators[1:], details
        found.types = tables.types()
        return found

    def durations_of(self, annotation: str) -> list[int]:
        trace = self.steps.trace
        ranges = trace.named(annotation.__eq__, ANNOTATION)
        durations: list[int] = trace.duration(ranges[np.argsort(trace.start[ranges])]).tolist()
        return durations

    def collectives(self) -> dict[str, list[int]]:
        """The durations of the steps' collectives, in order, by their kind and process group."""
        steps, trace, found = self.steps, self.steps.trace, defaultdict(list)
        events = steps.collectives[np.argsort(trace.start[steps.collectives], kind="stable")]
        if steps.has_device:
            events = events[steps.step_of_work[np.searchsorted(steps.on_device, events)] >= 0]
        else:
            events = events[steps.step_at(trace.start[events]) >= 0]
        for event, ns in zip(events.tolist(), trace.duration(events).tolist(), strict=True):
            group = trace.input_texts[trace.inputs[event]][2]
            found[f"{trace.name_of(event)} {group!r}"].append(ns)
        return found

    def _missing_options(self) -> Iterator[str]:
        steps, trace = self.steps, self.steps.trace
        if not len(steps.operators):
            yield "ProfilerActivity.CPU would give the operators"
        if not len(trace.of_kind(PYTHON)):
            yield "with_stack=True would give the modules and your own functions"
        if not any(shapes for shapes, _, _ in trace.input_texts):
            yield "record_shapes=True would give the shapes and the arithmetic rates"
        if steps.found_by != "ProfilerStep":
            yield "a schedule with prof.step() would mark the steps"
        if not steps.has_device and trace.metadata.get("deviceProperties"):
            yield "ProfilerActivity.CUDA would give the kernels, if the model runs on the GPU"

    def notices(self, name: str) -> Iterator[Notice]:
        files = self.steps.trace.files
        if any(each.is_cut_off for each in files):
            message = f"{name} is cut off, so only its first part was read."
            advice = (
                "A trace lists kernels and Python calls last, so they may be missing altogether."
            )
            yield Notice("cut_off_trace", message, advice)
        if damaged := sum(each.damaged_events for each in files):
            yield Notice(
                "damaged_events",
                f"{name} has {counted(damaged, 'unreadable event')}, left out here.",
            )
        if options := [*self._missing_options()]:
            yield Notice(
                "trace_lacks",
                f"{name} could say more. In torch.profiler.profile, {'; '.join(options)}.",
            )
