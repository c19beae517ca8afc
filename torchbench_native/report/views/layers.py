"""The blocks that show a count, a profile or a trace in detail."""

from collections.abc import Callable, Sequence

from torchbench_native.report.document import Block, Paragraph, Section, Table
from torchbench_native.report.views import training
from torchbench_native.report.views.layer_rows import macs_of, share_outside, unasked
from torchbench_native.report.views.statistics import mean_of, uncertainty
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
    span,
    time_unit,
)

Column = tuple[str, Callable[[Layer], str]]
_HEAVIEST_SHOWN = 12
_STEP_PARTS = {
    "data": "waiting for data",
    "preprocess": "preprocessing",
    "traced_forward": "forward",
    "traced_backward": "backward",
}


def _amount(field: str, write: Callable[[float], str] = scaled) -> Callable[[Layer], str]:
    return lambda row: write(value) if (value := getattr(row, field)) else ""


def _calls(row: Layer) -> str:
    if row.calls is None:
        return "?"
    return f"{row.calls:.4g}" if row.calls % 1 else f"{row.calls:.0f}"


def _output(row: Layer) -> str:
    shapes = [shape_text(shape) for shape in row.output_shapes or ()]
    return f"{shapes[0]} +{len(shapes) - 1}" if len(shapes) > 1 else "".join(shapes)


def _labels(rows: Sequence[Layer], tree: bool) -> list[str]:
    """A row is indented under the nearest row above it that is shown."""
    levels: list[int] = []
    labels = []
    for row, parent in zip(rows, parents_of(rows), strict=True):
        above = rows[parent].path if tree and parent >= 0 else None
        levels.append(0 if above is None else levels[parent] + 1)
        name = row.path.removeprefix(f"{above}.") if above else row.path
        kind = "" if row.type in ("operator", row.path) else row.type
        labels.append(" " * levels[-1] + (f"{name} {kind}".strip() or row.label))
    return labels


def _table(rows: Sequence[Layer], columns: Sequence[Column], tree: bool = False) -> list[Block]:
    filled = [(title, cell) for title, cell in columns if any(map(cell, rows))]
    labelled = zip(_labels(rows, tree), rows, strict=True)
    cells = [[label, *(cell(row) for _, cell in filled)] for label, row in labelled]
    header = ["", *(title for title, _ in filled)]
    return [Section([Table(header, cells, range(1, len(header)))])] if filled else []


def _shown(benchmark: Benchmark) -> tuple[list[Layer], list[Block]]:
    rows, left_out = unasked(benchmark)
    if not rows:
        return rows, [Paragraph("No row matches.", detail=True)]
    hint = f"{counted(left_out, 'more row')}: choose with --depth, --path, --top or --by"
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
        ["MACs", f"{least}{counts.macs:,}", "multiply-adds of convolutions and products"],
        ["FLOPs", f"{least}{counts.flops:,}", "2 for each of those"],
        ["activations", f"{least}{counts.activations:,}", "elements of their outputs"],
    ]
    return Table([], rows, [1])


def _is_tree(benchmark: Benchmark) -> bool:
    view = benchmark.metrics.get("view", {})
    return view.get("by", "module") == "module" and view.get("top") is None


def count(benchmark: Benchmark) -> list[Block]:
    rows, remark = _shown(benchmark)
    columns: list[Column] = [
        ("calls", _calls),
        ("params", _amount("parameters")),
        ("MACs", macs_of),
        ("FLOPs", _amount("flops")),
        ("activations", _amount("activations")),
    ]
    totals = [_totals(benchmark.counts)] if benchmark.counts else []
    inputs = Paragraph(f"inputs: {benchmark.settings.get('inputs', 'none')}", detail=True)
    return [*totals, inputs, *_table(rows, columns, _is_tree(benchmark)), *remark]


def _headline(benchmark: Benchmark) -> Table:
    metrics, rows = benchmark.metrics, []
    plain = benchmark.series[0].phase if benchmark.series else ""
    for phase, label in {plain: "plain", "profiled": "profiled"}.items():
        if (series := benchmark.phase(phase)) and (summary := series.summary):
            write = series.writer(summary.p50)
            certainty = uncertainty(series, summary, write)
            rows.append([label, write(summary.p50), f"median; {certainty}"])
    if "overhead" in metrics:
        bounds = metrics.get("overhead_interval")
        extent = "95%: {:+.1%} to {:+.1%}".format(*bounds) if bounds else "too few for an interval"
        rows.append(["overhead", f"{metrics['overhead']:+.1%}", extent])
    rows += training.part_rows(benchmark)
    if limits := metrics.get("limits"):
        rate = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s"
        rows.append(["compute limit", rate, f"a {limits['dtype']} matrix product"])
        rows.append(["memory limit", f"{size(limits['bytes_per_second'])}/s", "a copy"])
    return Table([], rows, [1])


def _time_columns(rows: Sequence[Layer], with_self: bool = True) -> list[Column]:
    # No unit above the millisecond, in which a slow model's layers would all read 0.000.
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
        ("+/-", spread),
        ("backward", lambda row: "" if (ns := row.backward_total_ns) is None else write(ns)),
        ("share", lambda row: f"{row.share or 0:.1%}"),
        ("GFLOP/s", _amount("gflops_per_second", lambda rate: figure(rate, 3))),
    ]


def _near_limits(benchmark: Benchmark) -> list[Block]:
    rows = sorted((row for row in benchmark.layers if row.bound), key=self_time, reverse=True)
    columns: list[Column] = [
        ("self time", lambda row: duration(self_time(row))),
        ("bound by", lambda row: str(row.bound)),
        ("of that limit", lambda row: f"{row.share_of_limit:.0%}"),
    ]
    return _table(rows[:_HEAVIEST_SHOWN], columns)


def profile(benchmark: Benchmark) -> list[Block]:
    rows, remark = _shown(benchmark)
    if not rows:
        return [_headline(benchmark), *remark]
    tree = _is_tree(benchmark)
    sizes: list[Column] = [
        ("output", _output),
        ("params", _amount("parameters")),
        ("MACs", macs_of),
        ("allocated", _amount("allocated_bytes", size)),
        ("peak", _amount("peak_bytes", size)),
    ]
    tables = _table(rows, _time_columns(rows), tree) + _table(rows, sizes, tree)
    by_operator = benchmark.metrics.get("view", {}).get("by") == "operator"
    if by_operator and (rest := share_outside(benchmark.operators)):
        remark += [Paragraph(f"{rest:.1%} of a call lies between operators.", detail=True)]
    return [_headline(benchmark), *tables, *remark, *_near_limits(benchmark)]


def trace(benchmark: Benchmark) -> list[Block]:
    metrics, rows = benchmark.metrics, []
    if not benchmark.series:
        return [Paragraph("The ranges were emitted for Nsight.", detail=True)]
    step, *parts = benchmark.series
    write = step.writer(whole := mean_of(step))
    extent = span(min(step.samples), max(step.samples), write)
    rows.append(["step", write(whole), f"traced; mean of {len(step.samples)}, from {extent}"])
    for part in parts:
        mean = mean_of(part)
        share = f"{mean / whole:.1%}"
        if part.phase == "data" and ("untraced_steps" in metrics or "data_share" not in metrics):
            share = "in these steps only, for which its workers had a head start"
        rows.append([_STEP_PARTS[part.phase], write(mean), share])
    steady: list[Block] = []
    if steps := metrics.get("untraced_steps"):
        line = (
            f"{training.waiting_in_words(metrics['data_share'])} That is from {steps} more steps."
        )
        steady.append(Paragraph(line, detail=True))
    peaks = metrics.get("peak_bytes"), metrics.get("peak_device_bytes")
    for label, peak in zip(("peak memory", "on the device"), peaks, strict=True):
        if peak:
            rows.append([label, size(peak), "above what was held as recording began"])
    top = benchmark.layers[1 : 1 + _HEAVIEST_SHOWN] if "view" not in metrics else benchmark.layers
    columns = _time_columns(benchmark.layers, with_self=False)
    columns.append(("allocated", _amount("allocated_bytes", size)))
    opening = "Open with ui.perfetto.dev, or give TensorBoard the folder:"
    files = [Paragraph(line, detail=True, wraps=False) for line in [opening, *metrics["traces"]]]
    return [Table([], rows, [1]), *steady, *_table(top, columns), Section(files)]
