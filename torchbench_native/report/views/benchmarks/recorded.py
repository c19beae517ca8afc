"""The view of a torch.profiler trace that was read from a file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from torchbench_native.report.document import (
    Block,
    Paragraph,
    Section,
    Statement,
    Table,
    chart_section,
    details,
)
from torchbench_native.report.views import findings
from torchbench_native.report.views.benchmarks import layers
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.charts import parts
from torchbench_native.report.views.layer_rows import short_path
from torchbench_native.report.views.statistics import mean_of
from torchbench_native.results.details.trace import Cell, TraceDetails
from torchbench_native.results.layers.rows import self_time, total_time
from torchbench_native.results.metrics import COUNT
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, figure, span, time_writer

_ROWS_SHOWN, _ROWS_ON_A_PAGE, _LONGEST_NAME = 6, 40, 60
_LIMITS = {
    "compute": "computation",
    "communication": "communication",
    "copies": "copies",
    "data": "its data loader",
    "python": "Python, outside operators",
    "idle": "several kinds of waiting",
}
# A finding that says more exactly why the device is idle.
_REASONS_FOR_IDLING = {
    "launch_bound": "kernel launches (it is launch-bound)",
    "data_wait": "its data loader",
    "slow_host_code": "slow code on the host",
    "device_sync": "waits for the device",
}


def _means(benchmark: Benchmark) -> dict[str, float]:
    return {each.phase: mean_of(each) for each in benchmark.series[1:]}


def _limit(benchmark: Benchmark, step: str) -> str:
    """The sentence that says what limits the step, with the figure that shows it."""
    if benchmark.trace and benchmark.trace.is_cut_off:
        return f"{step} is incomplete, since the file is cut off. Missing work counts as idle time."
    means = _means(benchmark)
    part = max(means, key=means.__getitem__)
    share = means[part] / (mean_of(benchmark.headline) or 1)
    # A finding is named as the cause only if it accounts for most of the idle time.
    found = (each for each in benchmark.findings or () if each.share >= share / 2)
    reasons = (_REASONS_FOR_IDLING.get(each.code) for each in found)
    limit = next(filter(None, reasons), _LIMITS[part]) if part == "idle" else _LIMITS[part]
    evidence = f"{benchmark.descriptor.label_of(part)} takes {share:.0%} of it"
    return f"{step} is limited by {limit}: {evidence}."


class RecordedView(BenchmarkView):
    """What limits a step, then its parts, its heaviest rows, its idle gaps and its findings."""

    tabulates_layers = has_own_statement = True

    @property
    def is_complete(self) -> bool:
        return self.benchmark.trace is not None and len(self.benchmark.series) > 1

    @property
    def _details(self) -> TraceDetails:
        assert self.benchmark.trace is not None
        return self.benchmark.trace

    @property
    def _has_device(self) -> bool:
        return "device_busy_ns" in self.benchmark.metrics

    def opening(self) -> str:
        return _limit(self.benchmark, f"The step of {self.benchmark.name}")

    def remarks(self) -> list[str]:
        benchmark, metrics = self.benchmark, self.benchmark.metrics
        found_by = benchmark.settings.get("step")
        lines = [
            f"Steps are told apart by {found_by}."
            if found_by
            else "The whole trace counts as one step."
        ]
        lines[0] += " Times include the profiler's overhead."
        if earlier := metrics.get("earlier_work_ns"):
            lines.append(
                f"{duration(earlier, 3)} of the device's work was launched outside these steps, "
                "and is left out."
            )
        whose = "device time" if self._has_device else "the time"
        if "share_in_modules" in metrics:
            others = (
                e for e in benchmark.layers if e.path.startswith("(") and (e.share or 0) >= 0.005
            )
            rest = "".join(f"; {row.path.strip('()')} {row.share:.0%}" for row in others)
            lines.append(f"Modules account for {metrics['share_in_modules']:.0%} of {whose}{rest}.")
        replayed = sum(e.device_ns for e in self._details.cells if e.module == "(graph replay)")
        if replayed:
            lines.append(
                f"A graph's replay takes {duration(replayed, 3)}. Its kernels have no "
                "operator, shapes or module."
            )
        return lines

    def statement(self) -> Statement:
        benchmark, count = self.benchmark, len(self.benchmark.series[0].samples)
        step = f"{duration(mean_of(benchmark.headline))} per step"
        limit = _limit(benchmark, "It")
        return Statement(
            benchmark.name,
            step,
            f"mean of {counted(count, 'profiled step')}",
            [limit, *self.remarks()],
        )

    def _parts(self) -> Table:
        benchmark, step = self.benchmark, self.benchmark.series[0]
        whole, count = mean_of(step), len(step.samples)
        write = time_writer(whole)
        extent = f"mean of {count}, from {span(min(step.samples), max(step.samples), write)}"
        rows = [["step", write(whole), extent if count > 1 else ""]]
        for part, ns in _means(benchmark).items():
            if ns or self._has_device:
                rows.append(
                    [f"  {self.workload.label_of(part)}", write(ns), f"{ns / (whole or 1):.1%}"]
                )
        return Table([], rows, [1])

    def _ranked(
        self, title: str, rows: list[tuple[str, float, float, float]], most: int
    ) -> list[Table]:
        """A table of the heaviest of these rows, each a name, its calls, its time and its FLOPs."""
        whole = total_time(self.benchmark.layers[0]) or 1
        heaviest = sorted((row for row in rows if row[2]), key=lambda row: -row[2])[:most]
        write = time_writer(heaviest[0][2], 3) if heaviest else duration
        cells = [
            [
                name,
                COUNT.write(calls) if calls else "",
                write(ns),
                f"{ns / whole:.1%}",
                figure(flops / ns, 3) if flops else "",
            ]
            for name, calls, ns, flops in heaviest
        ]
        header = [title, "calls", "device" if self._has_device else "time", "share", "GFLOP/s"]
        width = 5 if any(row[4] for row in cells) else 4
        return (
            [Table(header[:width], [row[:width] for row in cells], range(1, width))]
            if cells
            else []
        )

    def _by_shapes(self, most: int) -> list[Table]:
        groups: defaultdict[str, list[Cell]] = defaultdict(list)
        for cell in self._details.cells:
            if "::" in cell.operator or (cell.operator and cell.host_ns):
                groups[f"{cell.operator} {cell.shapes}".strip()].append(cell)
        rows = [
            (
                name,
                sum(e.calls for e in own),
                sum(e.device_ns if self._has_device else e.host_ns for e in own),
                sum(e.flops for e in own),
            )
            for name, own in groups.items()
        ]
        return self._ranked("operator and shapes", rows, most)

    def _by_kernel(self, most: int) -> list[Table]:
        kernels = self._details.kernels
        rows = [
            (findings.shortened(e.path, _LONGEST_NAME), e.calls or 0, self_time(e), 0.0)
            for e in kernels
        ]
        return self._ranked("kernel", rows, most)

    def _by_module(self) -> list[Table]:
        if self.benchmark.metrics.get("rows") != "modules":
            return []
        rows = [
            (short_path(e.label), e.calls or 0, self_time(e), 0.0) for e in self.benchmark.layers
        ]
        return self._ranked("module, without its children", rows, _ROWS_SHOWN)

    def _gaps(self) -> list[Table]:
        gaps = self._details.gaps
        rows = [[each.host, duration(each.ns, 3), str(each.step)] for each in gaps]
        places = [f"{e.file}:{e.line}, in {e.function}" if e.file else "" for e in gaps]
        header = ["longest idle gaps: what the host was doing", "idle", "step"]
        return [Table(header, rows, [1, 2], places if any(places) else ())] if gaps else []

    def blocks(self) -> list[Block]:
        benchmark = self.benchmark
        answer = Paragraph(_limit(benchmark, "The step"))
        if "view" in benchmark.metrics:
            chosen = benchmark.layers
            tables: list[Block] = (
                layers.layer_table(chosen, layers.time_columns(chosen)) if chosen else []
            )
        else:
            heaviest = [
                *self._by_module(),
                *self._by_shapes(_ROWS_SHOWN),
                *self._by_kernel(_ROWS_SHOWN),
            ]
            tables = [Section([each]) for each in (*heaviest, *self._gaps())]
        return [
            answer,
            self._parts(),
            *details(self.remarks()),
            *tables,
            *findings.section(benchmark),
        ]

    @classmethod
    def together(cls, views: Sequence[BenchmarkView]) -> list[Block]:
        if len(views) == 1:
            return super().together(views)
        benchmarks = [each.benchmark for each in views]
        shown = next((e for e in views if is_the_straggler(e.benchmark)), views[0])
        return [*across_ranks(benchmarks), Section(super().together([shown]))]

    @classmethod
    def across(cls, benchmarks: Sequence[Benchmark]) -> list[Section]:
        return [Section(across_ranks(benchmarks), "Ranks", name="ranks")]

    def breakdown(self) -> list[Block]:
        return [self._parts()]

    def charts(self, label: str) -> Iterator[Section]:
        from torchbench_native.report.views.charts import lanes  # only a page needs it

        means = {
            self.workload.label_of(part): ns for part, ns in _means(self.benchmark).items() if ns
        }
        yield from parts.of_time(means, label)
        if self._details.overview:
            caption = "The step of median length. Drag the slider to zoom in, and scroll sideways."
            yield chart_section("lanes", lanes.of(self._details), "A typical step", label, caption)
        for title, tables in (
            ("Idle gaps", self._gaps()),
            ("Operators by shapes", self._by_shapes(_ROWS_ON_A_PAGE)),
            ("Kernels", self._by_kernel(_ROWS_ON_A_PAGE)),
        ):
            if tables:
                yield Section(tables, title, label, "recorded")


def is_the_straggler(benchmark: Benchmark) -> bool:
    return any(each.code == "straggler" for each in benchmark.findings or ())


def across_ranks(benchmarks: Sequence[Benchmark]) -> list[Block]:
    """A row for each trace of a folder, and which rank the others wait for."""
    write, first = time_writer(mean_of(benchmarks[0].headline)), benchmarks[0]
    phases = [*dict.fromkeys(each.phase for own in benchmarks for each in own.series)]
    extra = (
        {"transfer": "transfer_ns", "waiting": "collective_wait_ns"}
        if "transfer_ns" in first.metrics
        else {}
    )
    titles = [{"communication": "exposed"}.get(each, each) for each in phases]
    rows = []
    for each in benchmarks:
        times = [mean_of(each.phase(e)) for e in phases] + [each.metrics[e] for e in extra.values()]  # type: ignore[literal-required]
        rows.append([each.name, *(write(ns).split()[0] for ns in times)])
    header = [f"{write(0).split()[1]} per step", *titles, *extra]
    blocks: list[Block] = [Table(header, rows, range(1, len(header)), detail=False)]
    if extra:
        late = next((each.name for each in benchmarks if is_the_straggler(each)), None)
        line = (
            f"The straggler is {late}." if late else "No one of these ranks holds the others back."
        )
        line += " A collective's transfer is its shortest time among them, and the rest is waiting."
        blocks.append(Paragraph(line, detail=True))
    return blocks
