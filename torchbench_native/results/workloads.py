"""One descriptor for each workload and each observer: all that other code needs to know of it.

Code is named as `module:attribute`, so that reading a result imports neither torch nor any view.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

_HOST = "torchbench_native.host.workloads"
_VIEWS = "torchbench_native.report.views.benchmarks"
_RATES = "torchbench_native.results.rates"


class Part(NamedTuple):
    """A part of a sample, which a workload records as a series of its own."""

    series: str
    label: str
    # If set, comparisons give a verdict on this part, under this phase, and none on the whole.
    verdict: str = ""
    clause: str = ""  # how a verdict names the part, if not "for LABEL"


@dataclass(frozen=True)
class Workload:
    """What one sample is."""

    name: str  # as results store it, and as --phase takes it
    label: str  # what reports call one sample
    implementation: str  # an `Implementation` if it calls the model, or else an `Instance`
    parts: tuple[Part, ...] = ()
    rates: str | None = None  # a function from a Benchmark to the metrics that follow from it
    view: str = f"{_VIEWS}.calls:CallsView"
    command: str = ""  # the command that measures it, if different from `name`
    clause: str = ""  # what follows "A is faster than B", if the sample needs naming there
    series: str = ""  # the name of its headline series, if different from `name`
    calls_model: bool = True  # if so, it needs code and inputs, has outputs, and may be batched
    trains: bool = False  # the model is in training mode, with gradients
    comparable: bool = True  # its samples can be interleaved within long-lived processes
    parts_add_up: bool = False  # its parts are shown as shares of a sample
    has_lines: bool = False  # a comparison says which of its parts and its lines changed
    explains: bool = False  # on any device, extra calls after the samples add metrics

    @property
    def kind(self) -> str:
        """The `kind` of its benchmarks, and its word for a suite's `measure`."""
        return self.command or self.name

    @property
    def headline(self) -> str:
        return self.series or self.name

    @property
    def verdicts(self) -> tuple[tuple[str, str], ...]:
        """The phase of each verdict on a part, and the series that decides it."""
        return tuple((each.verdict, each.series) for each in self.parts if each.verdict)

    def judged_on(self, phase: str | None) -> Workload:
        """A copy that gets only that part's verdict; with None, one on the whole sample."""
        parts = (e if e.verdict == phase else e._replace(verdict="") for e in self.parts)
        return replace(self, parts=tuple(parts))

    def label_of(self, series: str) -> str:
        labels = {self.headline: self.label} | {each.series: each.label for each in self.parts}
        return labels.get(series, series.replace("_", " "))


FORWARD = Workload("forward", "forward pass", f"{_HOST}.forward:forward_workload", command="run")
LOAD = Workload(
    "load",
    "load",
    f"{_HOST}.load:Load",
    parts=(Part("destroy", "freeing the model"),),
    view=f"{_VIEWS}.loads:LoadView",
    clause="to load",
    calls_model=False,
)
COLD_START = Workload(
    "cold_start",
    "cold start",
    f"{_HOST}.cold_start:ColdStart",
    # In order. They add up to the process's wall time.
    parts=(
        Part("interpreter", "interpreter start"),
        Part("import", "import torch"),
        Part("format_import", "other imports"),
        Part("device_start", "device start"),
        Part("load", "load"),
        Part("first_forward", "first call"),
        Part("second_forward", "second call"),
        Part("steady", "later calls, in total"),
        Part("harness", "benchmark overhead"),
        Part("exit", "exit"),
    ),
    view=f"{_VIEWS}.cold_starts:ColdStartView",
    command="cold",
    calls_model=False,
    comparable=False,
)
COLD_PHASES = tuple(each.series for each in COLD_START.parts)
# These add up to the cold start itself.
UNTIL_FIRST_ANSWER = COLD_PHASES[: COLD_PHASES.index("first_forward") + 1]
GENERATE = Workload(
    "generate",
    "request",
    f"{_HOST}.generate.workload:Generate",
    parts=(
        Part("first_token", "time to first token", "first_token", "for the first token"),
        Part("output_token", "time per output token", "next_token", "for each later token"),
        Part("next_token", "inter-token latency"),
    ),
    rates=f"{_RATES}:of_generation",
    view=f"{_VIEWS}.generation:GenerationView",
    series="request",
    explains=True,
)
TRAIN = Workload(
    "train",
    "training step",
    f"{_HOST}.train.workload:Train",
    parts=(
        Part("data", "data"),
        Part("forward", "forward"),
        Part("backward", "backward"),
        Part("optimizer", "optimiser"),
    ),
    rates=f"{_RATES}:of_training",
    view=f"{_VIEWS}.training:TrainingView",
    series="step",
    trains=True,
    parts_add_up=True,
    explains=True,
)
# These are the choices of --phase, and of a suite's `measure`.
WORKLOADS = [FORWARD, LOAD, COLD_START, GENERATE, TRAIN]

# Its samples need a request rate, which only `capacity` gives.
REQUEST = Workload(
    "request",
    "response",
    f"{_HOST}.request:Requests",
    command="capacity",
    series="response",
    comparable=False,
)
# A command decides by itself which of these two it is.
SCRIPT = Workload(
    "script",
    "step",
    "",
    parts=(*TRAIN.parts, Part("other", "other")),
    rates=f"{_RATES}:of_training",
    view=f"{_VIEWS}.scripts:ScriptView",
    command="run",
    series="step",
    parts_add_up=True,
    has_lines=True,
)
WHOLE_SCRIPT = Workload(
    "whole_script",
    "run",
    "",
    parts=(
        Part("imports", "imports"),
        Part("set_up", "set-up"),
        Part("work", "work"),
        Part("exit", "exit"),
    ),
    view=f"{_VIEWS}.scripts:ScriptView",
    command="run",
    series="script",
    parts_add_up=True,
    calls_model=False,
)
# torch.profiler recorded it. A trace has the parts of a device, or those of a CPU.
RECORDED = Workload(
    "recorded",
    "step",
    "",
    parts=(
        Part("data", "waiting for data"),
        Part("compute", "compute"),
        Part("communication", "exposed communication"),
        Part("copies", "copies"),
        Part("idle", "idle time"),
        Part("python", "Python"),
    ),
    view=f"{_VIEWS}.recorded:RecordedView",
    command="trace",
    series="step",
    calls_model=False,
    comparable=False,
)
# Another program measured it, and `parse` read its log.
LOGGED = Workload("log", "value", "", view=f"{_VIEWS}.logs:LogView", calls_model=False)

# The view of a benchmark that was measured under each observer.
OBSERVER_VIEWS = {
    "count": f"{_VIEWS}.layers:CountView",
    "profile": f"{_VIEWS}.layers:ProfileView",
    "trace": f"{_VIEWS}.traces:TraceView",
    "memory": f"{_VIEWS}.memory:MemoryView",
}


def every_workload() -> list[Workload]:
    return [*WORKLOADS, REQUEST, SCRIPT, WHOLE_SCRIPT, RECORDED, LOGGED]


def workload_named(name: str) -> Workload:
    """Returns the named workload. An unknown name is treated as plain calls without parts."""
    known = (each for each in every_workload() if each.name == name)
    return next(known, None) or Workload(name, name.replace("_", " "), "")


def workload_of_kind(kind: str) -> Workload | None:
    return next((each for each in every_workload() if each.kind == kind), None)


def clause_for(phase: str) -> str:
    """The words that say what a verdict on a whole sample is about, or an empty string."""
    return next((each.clause for each in WORKLOADS if each.headline == phase), "")


def part_with_verdict(phase: str) -> Part | None:
    """The part of a sample that a comparison of that phase is about, if it is not the whole."""
    parts = (part for each in WORKLOADS for part in each.parts)
    return next((part for part in parts if part.verdict == phase), None)
