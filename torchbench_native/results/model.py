"""One Result holds all that was measured; every output is a view of it."""

from __future__ import annotations

import dataclasses
import math
import pkgutil
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.results.details.bisection import Bisection
from torchbench_native.results.details.capacity import Capacity
from torchbench_native.results.details.cases import Case, Conversion, Replication
from torchbench_native.results.layers.rows import Counts, Layer, LayerChange
from torchbench_native.results.layers.views import View
from torchbench_native.results.notices import Notice
from torchbench_native.stats.ratios import Verdict
from torchbench_native.stats.summary import WANDER, Summary, summarize
from torchbench_native.text import counted, figure, inert, nanoseconds_in, storable, time_writer

if TYPE_CHECKING:
    import pandas

    from torchbench_native.results.contents import (
        Environment,
        Metrics,
        ModelFacts,
        ObserverFields,
        OutputDifference,
        Settings,
    )
    from torchbench_native.results.layers.tables import Row, Tables
else:  # contents.py says why
    Environment = Metrics = ModelFacts = dict[str, Any]
    ObserverFields = OutputDifference = Settings = dict[str, Any]

SCHEMA = 1
Gate = Literal["passed", "failed", "undecided"]
# What is wrong with a candidate's answers, however fast it is.
OutputFault = Literal["non_finite", "stale", "cached", "maybe_cached"]
_FAULTS_IN_WORDS = {
    "non_finite": "the candidate gives NaN or infinity where the baseline does not",
    "stale": "the candidate gives its old answer for new input values",
    "cached": "the candidate remembers its answer, so its time is that of a lookup",
    "maybe_cached": "the candidate seems to remember its answer, so its time may be a lookup's",
}
# Saved measurements that differ in one of these settings are of different work.
_THE_WORK = ("new_tokens", "mode", "method", "accumulate")
_SHAPE = re.compile(r"\b(\d+(?:x\d+)*):")

# A cold start's phases, in order. UNTIL_FIRST_ANSWER adds up to `cold_start`, and all to `wall`.
_STARTING = ("interpreter", "import", "format_import", "device_start")
UNTIL_FIRST_ANSWER = (*_STARTING, "load", "first_forward")
COLD_PHASES = (*UNTIL_FIRST_ANSWER, "second_forward", "steady", "harness", "exit")
# Two generations get a verdict on each of these.
TOKEN_PHASES = {"first_token": "for the first token", "next_token": "for each later token"}


class Run(Struct):
    """One process's samples, in order. Each is per call, and the mean of `batch` calls."""

    process: int
    warmup: list[int | float] = []
    samples: list[int | float] = []
    batch: int = 1


class Series(Struct, omit_defaults=True):
    """The samples of one phase, with a run for each process."""

    phase: str
    unit: str
    runs: list[Run]
    observer: ObserverFields | None = None

    @property
    def samples(self) -> list[int | float]:
        return [sample for run in self.runs for sample in run.samples]

    @property
    def summary(self) -> Summary | None:
        """Computed from the samples; None when there are none."""
        return summarize([run.samples for run in self.runs], self.wander)

    @property
    def true_unit(self) -> str:
        """`unit`, unless the log showed that label to be wrong."""
        return str((self.observer or {}).get("true_unit", self.unit))

    @property
    def reported(self) -> dict[str, float]:
        """The statistics that a log gave in place of samples."""
        given = (self.observer or {}).get("summary") or {}
        return {name: value for name, value in given.items() if isinstance(value, int | float)}

    @property
    def wander(self) -> float:
        """A log's values need not be times, and so get no allowance for the machine."""
        return 0 if self.observer else WANDER

    def writer(self, typical: float) -> Callable[[float], str]:
        """Writes this series' values, in a unit that suits a typical one."""
        if (scale := nanoseconds_in(self.true_unit)) is None:
            return lambda value: f"{figure(value)} {self.unit}".removesuffix(" None")
        write = time_writer(typical * scale)
        return lambda value: write(value * scale)

    def in_nanoseconds(self) -> Series | None:
        """None unless it holds times."""
        scale = nanoseconds_in(self.true_unit)
        if scale is None or not any(run.samples for run in self.runs):
            return None
        runs = []
        for run in self.runs:
            warmup, samples = [v * scale for v in run.warmup], [v * scale for v in run.samples]
            runs.append(replace(run, warmup=warmup, samples=samples))
        return Series(self.phase, "ns", runs)

    def after_first(self) -> Series:
        """With each process's first sample as warm-up: a first load is several times the rest."""
        runs = [Run(run.process, run.samples[:1], run.samples[1:]) for run in self.runs]
        return Series(self.phase, self.unit, runs)

    def __repr__(self) -> str:
        summary = self.summary
        if summary is None:
            return f"{inert(self.phase)}: no samples"
        write = self.writer(summary.p50)
        span = ""
        if summary.interval:
            scope = ", within this run" if summary.interval_scope == "samples" else ""
            span = " (95%: {} to {}{})".format(*map(write, summary.interval), scope)
        count = counted(summary.n, "sample")
        return inert(f"{self.phase}: median {write(summary.p50)}{span}, {count}")


class Reference(Struct):
    """Nanoseconds that fixed work took beside the model. Only times under one name compare."""

    name: str
    runs: list[Run]


class Origin(Struct):
    """Where a benchmark in a report of several results came from."""

    result: str
    name: str
    environment: Environment


class Benchmark(Struct, omit_defaults=True):
    """One model, or one key of a log. The first series is the headline."""

    name: str
    model: ModelFacts
    series: list[Series]
    settings: Settings = {}
    metrics: Metrics = {}
    error: str | None = None  # why it is incomplete
    counts: Counts | None = None
    layers: list[Layer] = []  # for one call, with the root first as ""
    operators: list[Layer] = []  # the outermost ones
    types: list[Layer] = []  # each type's own work
    origin: Origin | None = None
    case: Case | None = None
    conversion: Conversion | None = None
    replication: Replication | None = None
    # The command that measured it; or cold, replicas, form or log. An older file's is inferred.
    kind: str = ""
    reference: Reference | None = None
    capacity: Capacity | None = None
    output_notices: list[str] = []  # which of nan_output, nan_loss and cached_output it got
    environment: Environment = {}  # its own, if it was kept from an earlier run than the result's

    def __post_init__(self) -> None:
        self.kind = self.kind or _kind_in_older_file(self)

    @property
    def headline(self) -> Series | None:
        return next(iter(self.series), None)

    @property
    def tracked(self) -> list[Series]:
        """What other tools are given: the headline, and a generation's two figures."""
        parts = (each for each in self.series[1:] if each.phase in ("first_token", "output_token"))
        return [*self.series[:1], *parts]

    @property
    def items_per_second(self) -> float | None:
        rate, settings = self.metrics.get("calls_per_second"), self.settings
        batches = settings.get("accumulate", 1) * settings.get("ranks", 1)
        items = int(settings.get("batch_size") or 1) * batches
        return None if rate is None else float(rate) * items

    def with_tables(self, tables: Tables) -> Benchmark:
        def convert(rows: list[Row]) -> list[Layer]:
            named = ({**row, **{k: storable(row[k]) for k in ("path", "type")}} for row in rows)
            return msgspec.convert(list(named), list[Layer])

        rows = {name: convert(getattr(tables, name)) for name in ("layers", "operators", "types")}
        counts = msgspec.convert(tables.counts, Counts | None)
        series = [Series(phase, "ns", [Run(0, samples=ns)]) for phase, ns in tables.samples.items()]
        metrics = self.metrics | tables.metrics
        return replace(self, series=self.series + series, counts=counts, metrics=metrics, **rows)

    def phase(self, name: str) -> Series | None:
        return next((series for series in self.series if series.phase == name), None)


def _kind_in_older_file(benchmark: Benchmark) -> str:
    """The first release stored no kind. This is the one place that infers it."""
    phase = benchmark.series[0].phase if benchmark.series else None
    signs = {
        "form": benchmark.conversion is not None,
        "replicas": benchmark.replication is not None,
        "log": benchmark.model.get("format") == "observer_log",
        "trace": "traces" in benchmark.metrics,
        "profile": "rows" in benchmark.metrics and phase is not None,
        "count": "rows" in benchmark.metrics,
        "load": phase == "load",
        "cold": phase == "cold_start",
    }
    otherwise = benchmark.case.measure if benchmark.case else "run"
    return next((kind for kind, shown in signs.items() if shown), otherwise)


def _rows_in_view(benchmark: Benchmark, view: View) -> list[Layer]:
    if not benchmark.layers:
        raise UsageError(f"{benchmark.name} has no layers.", "Make it with count or profile.")
    if view.by == "module":
        return view.rows(benchmark.layers)
    by_type = view.by == "type" and benchmark.types
    return view.rows(benchmark.types if by_type else benchmark.operators)


class Comparison(Struct):
    """`ratio` is the candidate's time over the baseline's."""

    baseline: str
    candidate: str
    phase: str
    ratio: float
    interval: tuple[float, float] | None  # 95%; None where there is too little to tell
    verdict: Verdict
    margin: float = 0.01
    paired: bool = True
    replicates: int = 0
    gate: Gate | None = None
    advice: str = ""
    output_difference: OutputDifference | None = None
    differing_conditions: dict[str, list[Any]] = {}
    layers: list[LayerChange] = []
    shape: str | None = None  # of a range of inputs, each of which has its own comparison
    # What `ratio` is of. Where the two disagree, the other's figures follow.
    statistic: Literal["typical", "total"] = "typical"
    other_ratio: float | None = None
    other_interval: tuple[float, float] | None = None
    seconds: float | None = None  # of the budget, that were spent
    by_reference: bool = False  # each side's times were divided by the reference workload's
    reference_ratio: float | None = None  # its time beside the candidate, over that by the baseline
    output_fault: OutputFault | None = None

    def _has_other_inputs(self) -> bool:
        if self.paired:
            return bool((self.output_difference or {}).get("other_inputs"))
        # By their shapes alone, since a cast or another file format changes the rest of the text.
        sides = self.differing_conditions.get("inputs", ["", ""])
        return len({tuple(sorted(_SHAPE.findall(str(each)))) for each in sides}) > 1

    @property
    def objection(self) -> str | None:
        """Why no ratio can pass a gate, as a clause. None if it depends on the times alone."""
        if self.output_fault:
            return _FAULTS_IN_WORDS[self.output_fault]
        if self._has_other_inputs():
            return "the inputs differ, so the two did different work"
        work = ("new_tokens",) if self.paired else _THE_WORK
        if other := [key for key in work if key in self.differing_conditions]:
            return f"the two differ in {' and '.join(other)}, so they did different work"
        return None

    @property
    def has_wrong_answers(self) -> bool:
        return self.output_fault not in (None, "maybe_cached")

    def gate_at(self, slowdown: float) -> Gate:
        """It passes only if the times do, and they are of the same work with sound answers."""
        if self.has_wrong_answers:
            return "failed"
        gate = self.time_gate_at(slowdown)
        return "undecided" if gate == "passed" and self.objection else gate

    def time_gate_at(self, slowdown: float) -> Gate:
        """Where the two ratios disagree, both must pass. A total that is in doubt fails nothing."""
        low, high = self.interval or (0, math.inf)
        if self.statistic == "total" and self.other_interval:
            low, high = max(low, self.other_interval[0]), max(high, self.other_interval[1])
        high = max(high, self.other_ratio or 0)
        if low > 1 + slowdown:
            return "failed"
        return "passed" if high < 1 + slowdown else "undecided"

    @property
    def scope(self) -> str:
        """What tells it from the other verdicts on the same two models, in words."""
        parts = [self.shape and f"on {self.shape}", TOKEN_PHASES.get(self.phase)]
        return ", ".join(filter(None, parts))

    def sentence(self, candidate: str) -> str:
        subject = f"{candidate}, {self.scope}," if self.scope else candidate
        return "{} is {} ({})".format(subject, *verdict_and_bounds(self))


def verdict_and_bounds(comparison: Comparison) -> tuple[str, str]:
    """Such as "1.42x faster" and "1.40 to 1.44"."""
    verdict, ratio = comparison.verdict, comparison.ratio
    low, high = comparison.interval or (0.0, float("inf"))
    if verdict == "equivalent":
        return f"equivalent within {comparison.margin * 100:g}%", f"{low:.3f} to {high:.3f}"
    if verdict == "inconclusive" and comparison.other_ratio is not None:
        whose = "in total" if comparison.statistic == "total" else "for a typical call"
        bounds = f"{low:.3f} to {high:.3f}" if comparison.interval else "no interval"
        return f"inconclusive: {ratio:.3f}x the time {whose}", bounds
    if verdict == "inconclusive" and (low > 1 or high < 1):
        side, least, most = ("slower", low, high) if low > 1 else ("faster", 1 / high, 1 / low)
        margin = f"perhaps within the {comparison.margin * 100:g}% margin"
        words = f"{side}, by {least - 1:.1%} to {most - 1:.1%}".replace("by 0.0% to", "by up to")
        return words, f"{low:.3f} to {high:.3f}, {margin}"
    if verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    digits = 3 if high < 1.1 else 2
    bounds = f"{low:.{digits}f} to {high:.{digits}f}" if comparison.interval else "no interval"
    if verdict == "inconclusive":
        return f"inconclusive: {ratio:.{digits}f}x the time", bounds
    in_total = " in total time" if comparison.statistic == "total" else ""
    return f"{ratio:.{digits}f}x {verdict}{in_total}", bounds


class Result(Struct):
    """Raw samples, the conditions under which they were taken, and notices."""

    benchmarks: list[Benchmark]
    environment: Environment = {}
    notices: list[Notice] = []
    comparisons: list[Comparison] = []
    bisection: Bisection | None = None

    @property
    def summary(self) -> Summary:
        """The headline statistics of a result that holds one benchmark."""
        found = [series.summary for each in self.benchmarks for series in each.series[:1]]
        if len(found) != 1 or found[0] is None:
            cause = "Only a result with one benchmark, and samples in it, has a single summary."
            raise UsageError(cause, "Use result.benchmarks[i].series[j].summary.")
        return found[0]

    def _only(self) -> Benchmark:
        if len(self.benchmarks) != 1:
            raise UsageError("This result does not hold one model.", "Use result.benchmarks[i].")
        return self.benchmarks[0]

    @property
    def counts(self) -> Counts:
        if (counts := self._only().counts) is None:
            raise UsageError("This result holds no counts.", "Make one with count().")
        return counts

    def layers(
        self,
        by: Literal["module", "type", "operator"] = "module",
        *,
        path: str | Sequence[str] = (),
        depth: int | None = None,
        top: int | None = None,
        threshold_ns: float | None = None,
    ) -> list[Layer]:
        """The rows of a count or a profile. `path` is one or more paths or globs."""
        return _rows_in_view(self._only(), View(by, path, depth, top, threshold_ns))

    def narrowed(self, view: View) -> Result:
        """A copy whose layers are only the rows of a view, which `metrics["view"]` records."""
        timed = any(each.layers and each.layers[0].total_ns is not None for each in self.benchmarks)

        def narrow(each: Benchmark) -> Benchmark:
            # Beside profiles, a count is not held to a threshold of time.
            own = view if each.series or not timed else dataclasses.replace(view, threshold_ns=None)
            note: Metrics = {"view": dataclasses.asdict(own)}
            return replace(each, layers=_rows_in_view(each, own), metrics=each.metrics | note)

        benchmarks = [narrow(each) if each.layers else each for each in self.benchmarks]
        return replace(self, benchmarks=benchmarks)

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that docs/results.md describes."""
        document = {"schema": SCHEMA, **msgspec.to_builtins(self)}
        if self.bisection is None:
            del document["bisection"]
        for benchmark, written in zip(self.benchmarks, document["benchmarks"], strict=True):
            for series, entry in zip(benchmark.series, written["series"], strict=True):
                summary = series.summary
                entry["summary"] = summary and dataclasses.asdict(summary)
        # The round trip turns tuples into lists and NaN into null, as in a file.
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(document))
        return plain

    # Tests, Python and Jupyter ask the object itself for text. The views lie above the data model,
    # so these look theirs up by name, as the table of outputs does.
    def check(self) -> None:
        """Raises CheckError, with the table as its message, wherever --strict would fail."""
        pkgutil.resolve_name("torchbench_native.report.checking:check")(self)

    def to_pandas(
        self, table: Literal["samples", "summaries", "layers", "comparisons"] = "samples"
    ) -> pandas.DataFrame:
        """A row for each sample, series, layer or verdict. It needs pandas."""
        return pkgutil.resolve_name("torchbench_native.report.exports.frames:frame")(self, table)

    def _repr_html_(self) -> str:
        return str(pkgutil.resolve_name("torchbench_native.report.notebook:html")(self))

    def __repr__(self) -> str:
        return str(pkgutil.resolve_name("torchbench_native.report.notebook:text")(self))
