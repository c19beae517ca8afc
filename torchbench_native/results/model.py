"""One Result holds all that was measured; every output is a view of it."""

from __future__ import annotations

import dataclasses
import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.results import migration
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.details.bisection import Bisection
from torchbench_native.results.details.capacity import Capacity
from torchbench_native.results.details.cases import Case, Conversion, Replication
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.details.points import Point
from torchbench_native.results.details.trace import TraceDetails
from torchbench_native.results.details.tuning import Tuning
from torchbench_native.results.layers.rows import Counts, Layer
from torchbench_native.results.layers.views import View
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import Workload, workload_named
from torchbench_native.stats.summary import WANDER, Summary, summarize
from torchbench_native.text import counted, figure, inert, nanoseconds_in, storable, time_writer

if TYPE_CHECKING:
    import pandas

    from torchbench_native.results.contents import Environment, ModelFacts, ObserverFields, Settings
    from torchbench_native.results.layers.tables import Row, Tables
    from torchbench_native.results.metrics import Metrics
else:  # see contents.py
    Environment = Metrics = ModelFacts = dict[str, Any]
    ObserverFields = Settings = dict[str, Any]

SCHEMA = 1


class Run(Struct):
    """One process's samples, in order. Each sample is the mean time per call of `batch` calls."""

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
        """The statistics of the samples, or None if there are no samples."""
        return summarize([run.samples for run in self.runs], self.wander)

    @property
    def true_unit(self) -> str:
        """The values' real unit: `unit`, unless the log showed that label to be wrong."""
        return str((self.observer or {}).get("true_unit", self.unit))

    @property
    def reported(self) -> dict[str, float]:
        """The statistics that a log gave in place of samples."""
        given = (self.observer or {}).get("summary") or {}
        return {name: value for name, value in given.items() if isinstance(value, int | float)}

    @property
    def wander(self) -> float:
        """The allowance for machine drift. It is 0 for a log, whose values need not be times."""
        return 0 if self.observer else WANDER

    def writer(self, typical: float) -> Callable[[float], str]:
        """Writes this series' values, in a unit that suits a typical one."""
        if (scale := nanoseconds_in(self.true_unit)) is None:
            return lambda value: f"{figure(value)} {self.unit}".removesuffix(" None")
        write = time_writer(typical * scale)
        return lambda value: write(value * scale)

    def in_nanoseconds(self) -> Series | None:
        """Returns a copy in nanoseconds, or None if the series holds no times."""
        scale = nanoseconds_in(self.true_unit)
        if scale is None or not any(run.samples for run in self.runs):
            return None
        runs = []
        for run in self.runs:
            warmup, samples = [v * scale for v in run.warmup], [v * scale for v in run.samples]
            runs.append(replace(run, warmup=warmup, samples=samples))
        return Series(self.phase, "ns", runs)

    def after_first(self) -> Series:
        """Returns a copy that treats each process's first sample (a slow load) as warm-up."""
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
            span = " (95% CI: {} to {}{})".format(*map(write, summary.interval), scope)
        count = counted(summary.n, "sample")
        return inert(f"{self.phase}: median {write(summary.p50)}{span}, {count}")


class Reference(Struct):
    """The times in ns of a fixed workload run beside the model. Only equal names are comparable."""

    name: str
    runs: list[Run]
    # For each of those times, how many samples the model had taken before it in that process.
    after: list[list[int]] = []
    threads: int = 1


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
    error: str | None = None  # why the measurement is incomplete
    counts: Counts | None = None
    layers: list[Layer] = []  # the rows for one call; the first is the root, whose path is ""
    operators: list[Layer] = []  # a row for each outermost operator
    types: list[Layer] = []  # a row for each module type, excluding submodules
    origin: Origin | None = None
    case: Case | None = None
    conversion: Conversion | None = None
    replication: Replication | None = None
    # What one sample is: forward, load, cold_start, generate, train, request, log,
    # script (a step of a script's loop), whole_script or recorded (a step in a trace's file).
    workload: str = ""
    observer: str | None = None  # what inspected the calls: count, profile, trace or memory
    # Derived from `workload` and `observer`. It is read only from older files that lack those.
    stored_kind: str = msgspec.field(default="", name="kind")
    reference: Reference | None = None
    capacity: Capacity | None = None
    output_notices: list[str] = []  # which of nan_output, nan_loss and cached_output it got
    # Whether its output changed when it was given new input values, if that was tried.
    follows_inputs: bool | None = None
    trace: TraceDetails | None = None
    point: Point | None = None  # in a comparison at several sizes or settings
    findings: list[Finding] | None = None  # largest first; None if none were looked for
    environment: Environment = {}  # set if the benchmark was kept from an earlier run

    def __post_init__(self) -> None:
        if not self.workload:
            self.workload, self.observer = migration.workload_and_observer(self, self.stored_kind)
        self.stored_kind = ""

    @property
    def descriptor(self) -> Workload:
        return workload_named(self.workload)

    @property
    def kind(self) -> str:
        """The command that measured it; or cold, replicas, form or log."""
        if self.conversion is not None:
            return "form"
        if self.replication is not None:
            return "replicas"
        return self.observer or self.descriptor.kind

    @property
    def times_steady_calls(self) -> bool:
        """Whether its samples are plain calls of a warm model, so that each counts in a total."""
        return self.descriptor.calls_model and self.descriptor.comparable and not self.observer

    @property
    def headline(self) -> Series | None:
        return next(iter(self.series), None)

    @property
    def tracked(self) -> list[Series]:
        """The series that are exported to other tools: the headline, and the judged parts."""
        judged = [series for _, series in self.descriptor.verdicts]
        parts = (each for each in self.series[1:] if each.phase in judged)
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


def _rows_in_view(benchmark: Benchmark, view: View) -> list[Layer]:
    if not benchmark.layers:
        raise UsageError(f"{benchmark.name} has no layers.", "Make it with count or profile.")
    if view.by == "module":
        return view.rows(benchmark.layers)
    by_type = view.by == "type" and benchmark.types
    return view.rows(benchmark.types if by_type else benchmark.operators)


class Result(Struct):
    """Raw samples, the conditions under which they were taken, and notices."""

    benchmarks: list[Benchmark]
    environment: Environment = {}
    notices: list[Notice] = []
    comparisons: list[Comparison] = []
    bisection: Bisection | None = None
    tuning: Tuning | None = None
    gate_failure: str | None = None  # why --strict or --fail-if-slower did not let it pass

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
            # Among profiles, a count has no times, so the time threshold does not apply to it.
            own = view if each.series or not timed else dataclasses.replace(view, threshold_ns=None)
            note: Metrics = {"view": dataclasses.asdict(own)}
            return replace(each, layers=_rows_in_view(each, own), metrics=each.metrics | note)

        benchmarks = [narrow(each) if each.layers else each for each in self.benchmarks]
        return replace(self, benchmarks=benchmarks)

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that docs/results.md describes."""
        document = {"schema": SCHEMA, **msgspec.to_builtins(self)}
        for name in ("bisection", "tuning", "gate_failure"):
            if document[name] is None:
                del document[name]
        for benchmark, written in zip(self.benchmarks, document["benchmarks"], strict=True):
            written["kind"] = benchmark.kind
            for series, entry in zip(benchmark.series, written["series"], strict=True):
                summary = series.summary
                entry["summary"] = summary and dataclasses.asdict(summary)
        # The round trip turns tuples into lists and NaN into null, as in a file.
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(document))
        return plain

    # Tests, Python and Jupyter ask the object itself for text. The data model must not import the
    # views, so these methods look them up by name.
    def check(self) -> None:
        """Raises CheckError, with the table as its message, wherever --strict would fail."""
        pkgutil.resolve_name("torchbench_native.report.checking:check")(self)

    def to_pandas(
        self, table: Literal["samples", "summaries", "layers", "comparisons", "sweep"] = "samples"
    ) -> pandas.DataFrame:
        """A row for each sample, series, layer, verdict or point of a sweep. It needs pandas."""
        return pkgutil.resolve_name("torchbench_native.report.exports.frames:frame")(self, table)

    def plot(self, axes: Any = None) -> Any:
        """Draws a sweep's time against its size, and returns the Axes. It needs matplotlib."""
        return pkgutil.resolve_name("torchbench_native.report.exports.plots:plot")(self, axes)

    def _repr_html_(self) -> str:
        return str(pkgutil.resolve_name("torchbench_native.report.notebook:html")(self))

    def __repr__(self) -> str:
        return str(pkgutil.resolve_name("torchbench_native.report.notebook:text")(self))
