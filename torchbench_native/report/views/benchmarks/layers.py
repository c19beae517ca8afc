"""The views of `count` and `profile`."""

from collections.abc import Callable, Sequence

from torchbench_native.report.document import Block, Paragraph, Section, Statement, Table
from torchbench_native.report.views import findings
from torchbench_native.report.views.benchmarks import training
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.layer_rows import macs_of, share_outside, unasked
from torchbench_native.report.views.statistics import TOO_FEW, uncertainty
from torchbench_native.results.layers.rows import Counts, Layer, self_time, total_time
from torchbench_native.results.layers.views import parents_of
from torchbench_native.results.model import Benchmark
from torchbench_native.text import (
    counted,
    duration,
    figure,
    scaled,
    shape_text,
    size,
    time_unit,
)

Column = tuple[str, Callable[[Layer], str]]
HEAVIEST_SHOWN = 12


def amount(field: str, write: Callable[[float], str] = scaled) -> Callable[[Layer], str]:
    return lambda row: write(value) if (value := getattr(row, field)) else ""


def _calls(row: Layer) -> str:
    if row.calls is None:
        return "?"
    return f"{row.calls:.4g}" if row.calls % 1 else f"{row.calls:.0f}"


def _output(row: Layer) -> str:
    shapes = [shape_text(shape) for shape in row.output_shapes or ()]
    return f"{shapes[0]} +{len(shapes) - 1}" if len(shapes) > 1 else "".join(shapes)


def _labels(rows: Sequence[Layer], tree: bool) -> list[str]:
    """Returns the row labels, each indented under its nearest visible ancestor."""
    levels: list[int] = []
    labels = []
    for row, parent in zip(rows, parents_of(rows), strict=True):
        above = rows[parent].path if tree and parent >= 0 else None
        levels.append(0 if above is None else levels[parent] + 1)
        name = row.path.removeprefix(f"{above}.") if above else row.path
        kind = "" if row.type in ("operator", row.path) else row.type
        labels.append(" " * levels[-1] + (f"{name} {kind}".strip() or row.label))
    return labels


def layer_table(
    rows: Sequence[Layer], columns: Sequence[Column], tree: bool = False
) -> list[Block]:
    filled = [(title, cell) for title, cell in columns if any(map(cell, rows))]
    labelled = zip(_labels(rows, tree), rows, strict=True)
    cells = [[label, *(cell(row) for _, cell in filled)] for label, row in labelled]
    header = ["", *(title for title, _ in filled)]
    return [Section([Table(header, cells, range(1, len(header)))])] if filled else []


def _shown(benchmark: Benchmark) -> tuple[list[Layer], list[Block]]:
    rows, left_out = unasked(benchmark)
    if not rows:
        return rows, [Paragraph("No row matches.", detail=True)]
    hint = f"{counted(left_out, 'more row')}. Choose rows with --depth, --path, --top or --by"
    return rows, [Paragraph(hint, detail=True)] if left_out else []


def _totals(counts: Counts) -> Table:
    rows = [["parameters", "not known"]]
    if counts.parameters is not None:
        held = f"{size(counts.parameter_bytes or 0)}; {counts.trainable_parameters:,} trainable"
        rows = [
            ["parameters", f"{counts.parameters:,}", held],
            ["buffers", f"{counts.buffers:,}", size(counts.buffer_bytes or 0)],
        ]
    if counts.uncounted and not counts.macs:
        return Table([], [*rows, ["MACs", "not known", "none of its work could be counted"]], [1])
    least = "at least " if counts.uncounted else ""
    rows += [
        ["MACs", f"{least}{counts.macs:,}", "multiply-adds of convolutions and matmuls"],
        ["FLOPs", f"{least}{counts.flops:,}", "2 per MAC"],
        ["activations", f"{least}{counts.activations:,}", "output elements of those operators"],
    ]
    return Table([], rows, [1])


def _is_tree(benchmark: Benchmark) -> bool:
    view = benchmark.metrics.get("view", {})
    return view.get("by", "module") == "module" and view.get("top") is None


def _headline(benchmark: Benchmark) -> Table:
    metrics, rows = benchmark.metrics, []
    plain = benchmark.series[0].phase if benchmark.series else ""
    for phase, label in {plain: "median", "profiled": "when profiled"}.items():
        if (series := benchmark.phase(phase)) and (summary := series.summary):
            write = series.writer(summary.p50)
            certainty = uncertainty(series, summary, write)
            rows.append([label, write(summary.p50), certainty])
    if "overhead" in metrics:
        bounds = metrics.get("overhead_interval")
        extent = "95% CI: {:+.1%} to {:+.1%}".format(*bounds) if bounds else TOO_FEW
        rows.append(["overhead", f"{metrics['overhead']:+.1%}", extent])
    rows += training.mean_rows(benchmark)
    if limits := metrics.get("limits"):
        rate = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s"
        rows.append(["peak compute", rate, f"measured with a {limits['dtype']} matrix product"])
        rows.append(
            ["memory bandwidth", f"{size(limits['bytes_per_second'])}/s", "measured with a copy"]
        )
    return Table([], rows, [1])


def time_columns(rows: Sequence[Layer], with_self: bool = True) -> list[Column]:
    # The largest unit is ms, because in seconds a slow model's layers would all read 0.000.
    unit, scale = time_unit(min(1e6, max(map(total_time, rows))))

    def write(ns: float | None) -> str:
        return f"{(ns or 0) / scale:.3f}"

    def spread(row: Layer) -> str:
        quartiles = row.time("total")[1]
        return write((quartiles[1] - quartiles[0]) / 2) if quartiles else ""

    on_device = rows[0].device_total_ns is not None
    return [
        ("calls", _calls),
        (f"host {unit}", lambda row: write(row.total_ns) if on_device else ""),
        (f"self {unit}", lambda row: write(self_time(row)) if with_self else ""),
        (f"total {unit}", lambda row: write(total_time(row))),
        ("IQR/2", spread),
        (
            f"backward {unit}",
            lambda row: "" if (ns := row.backward_total_ns) is None else write(ns),
        ),
        ("share", lambda row: f"{row.share or 0:.1%}"),
        ("GFLOP/s", amount("gflops_per_second", lambda rate: figure(rate, 3))),
    ]


def _near_limits(benchmark: Benchmark) -> list[Block]:
    rows = sorted((row for row in benchmark.layers if row.bound), key=self_time, reverse=True)
    columns: list[Column] = [
        ("self time", lambda row: duration(self_time(row))),
        ("nearer limit", lambda row: str(row.bound)),
        ("utilisation", lambda row: f"{row.share_of_limit:.0%}"),
    ]
    return layer_table(rows[:HEAVIEST_SHOWN], columns)


def _profile(benchmark: Benchmark) -> list[Block]:
    rows, remark = _shown(benchmark)
    if not rows:
        return [_headline(benchmark), *remark]
    tree = _is_tree(benchmark)
    sizes: list[Column] = [
        ("output", _output),
        ("params", amount("parameters")),
        ("MACs", macs_of),
        ("allocated", amount("allocated_bytes", size)),
        ("peak", amount("peak_bytes", size)),
    ]
    tables = layer_table(rows, time_columns(rows), tree) + layer_table(rows, sizes, tree)
    by_operator = benchmark.metrics.get("view", {}).get("by") == "operator"
    if by_operator and (rest := share_outside(benchmark.operators)):
        remark += [Paragraph(f"{rest:.1%} of a call is spent between operators.", detail=True)]
    return [_headline(benchmark), *tables, *remark, *_near_limits(benchmark)]


def slowest_part(benchmark: Benchmark) -> str:
    """A sentence on the row with the most self time, to follow an opening. It may be empty."""
    timed = [row for row in benchmark.layers if row.path and self_time(row)]
    if not timed or "view" in benchmark.metrics:
        return ""
    slowest, whole = max(timed, key=self_time), sum(map(self_time, benchmark.layers))
    name = slowest.path if slowest.type == "operator" else f"{slowest.path} ({slowest.type})"
    return f" Its slowest part is {name}, with {self_time(slowest) / whole:.0%} of the time."


class CountView(BenchmarkView):
    """Parameters and arithmetic, in total and by layer."""

    tabulates_layers = True

    @property
    def is_complete(self) -> bool:
        return self.benchmark.counts is not None

    @property
    def _counts(self) -> Counts:
        assert self.benchmark.counts is not None
        return self.benchmark.counts

    def _macs(self) -> str:
        counts = self._counts
        if counts.uncounted and not counts.macs:
            return "unknown MACs"
        return f"{'at least ' if counts.uncounted else ''}{scaled(counts.macs, 'MACs')}"

    def statement(self) -> Statement:
        return Statement(self.benchmark.name, self._macs(), f"{self._counts}, in one call")

    def opening(self) -> str:
        count = self._counts.parameters
        holds = f"has {scaled(count)} parameters, and " if count else ""
        return f"{self.benchmark.name} {holds}takes {self._macs()} per call."

    def blocks(self) -> list[Block]:
        benchmark = self.benchmark
        rows, remark = _shown(benchmark)
        columns: list[Column] = [
            ("calls", _calls),
            ("params", amount("parameters")),
            ("MACs", macs_of),
            ("FLOPs", amount("flops")),
            ("activations", amount("activations")),
        ]
        inputs = Paragraph(f"inputs: {benchmark.settings.get('inputs', 'none')}", detail=True)
        tables = layer_table(rows, columns, _is_tree(benchmark))
        return [_totals(self._counts), inputs, *tables, *remark]


class ProfileView(BenchmarkView):
    """The time, arithmetic and memory of each layer."""

    tabulates_layers = True

    def remarks(self) -> list[str]:
        if (overhead := self.benchmark.metrics.get("overhead")) is None:
            return []
        return [f"Profiling changed its time by {overhead:+.1%}."]

    def opening(self) -> str:
        return super().opening() + slowest_part(self.benchmark)

    def blocks(self) -> list[Block]:
        benchmark, context = self.benchmark, self.of_the_workload().context()
        headline, *tables = _profile(benchmark)
        ending = [*findings.lines(benchmark), *findings.section(benchmark)]
        return [headline, *context, *tables, *self.inputs(), *ending]

    def breakdown(self) -> list[Block]:
        context = self.of_the_workload().context()
        return [_headline(self.benchmark), *context] if context else super().breakdown()
