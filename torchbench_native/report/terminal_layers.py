"""The lines of a count or a profile in a terminal."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence

from torchbench_native.report.columns import paragraph, table
from torchbench_native.results.answer import span, uncertainty
from torchbench_native.results.layer_views import overview, parents_of
from torchbench_native.results.layers import Counts, Layer
from torchbench_native.results.model import Benchmark
from torchbench_native.results.text import (
    counted,
    duration,
    figure,
    inert,
    scaled,
    shape_text,
    size,
    time_unit,
)

Column = tuple[str, Callable[[Layer], str]]
_HEAVIEST_SHOWN = 12
_STEP_PARTS = {
    "data": "waiting for data",
    "preprocess": "preprocessing",
    "traced_forward": "forward",
}


def _known(value: float | None, write: Callable[[float], str]) -> str:
    return write(value) if value else ""


def _amount(field: str, write: Callable[[float], str] = scaled) -> Callable[[Layer], str]:
    return lambda row: _known(getattr(row, field), write)


def _macs(row: Layer) -> str:
    return _known(row.macs, scaled) + "+?" * row.uncounted


def _calls(row: Layer) -> str:
    return "?" if row.calls is None else f"{row.calls:.4g}" if row.calls % 1 else f"{row.calls:.0f}"


def _output(row: Layer) -> str:
    shapes = [shape_text(shape) for shape in row.output_shapes or ()]
    return "".join(shapes[:1]) + f" +{len(shapes) - 1}" * (len(shapes) > 1)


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


def _table(rows: Sequence[Layer], labels: Sequence[str], columns: Sequence[Column]) -> list[str]:
    filled = [(title, cell) for title, cell in columns if any(map(cell, rows))]
    cells = [
        [label, *(cell(row) for _, cell in filled)] for label, row in zip(labels, rows, strict=True)
    ]
    header = ["", *(title for title, _ in filled)]
    return ["", *table([header, *cells], right=range(1, len(header)))] if filled else []


def _shown(benchmark: Benchmark) -> tuple[list[Layer], list[str]]:
    rows, left_out = overview(benchmark)
    if not rows:
        return rows, ["  No row matches."]
    hint = "choose with --depth, --path, --top or --by"
    return rows, [f"  {counted(left_out, 'more row')}: {hint}"] * bool(left_out)


def _totals(counts: Counts) -> list[str]:
    rows = [["parameters", "not known"]]
    if counts.parameters is not None:
        trainable = f"{counts.trainable_parameters:,} trainable"
        rows = [
            [
                "parameters",
                f"{counts.parameters:,}",
                f"{size(counts.parameter_bytes or 0)}; {trainable}",
            ],
            ["buffers", f"{counts.buffers:,}", size(counts.buffer_bytes or 0)],
        ]
    least = "at least " * bool(counts.uncounted)
    rows += [
        ["MACs", f"{least}{counts.macs:,}", "multiply-adds of convolutions and products"],
        ["FLOPs", f"{least}{counts.flops:,}", "2 for each of those"],
        ["activations", f"{least}{counts.activations:,}", "elements of their outputs"],
    ]
    return table(rows, right=[1])


def _is_tree(benchmark: Benchmark) -> bool:
    view = benchmark.metrics.get("view", {})
    return view.get("by", "module") == "module" and view.get("top") is None


def count(benchmark: Benchmark) -> list[str]:
    rows, remark = _shown(benchmark)
    columns: list[Column] = [
        ("calls", _calls),
        ("params", _amount("parameters")),
        ("MACs", _macs),
        ("FLOPs", _amount("flops")),
        ("activations", _amount("activations")),
    ]
    lines = _totals(benchmark.counts) if benchmark.counts else []
    lines += paragraph(benchmark.settings.get("inputs", "none"), "  inputs: ", "    ")
    return lines + _table(rows, _labels(rows, _is_tree(benchmark)), columns) + remark


def _headline(benchmark: Benchmark) -> list[str]:
    metrics, rows = benchmark.metrics, []
    for phase, label in (("forward", "plain"), ("profiled", "profiled")):
        if (series := benchmark.phase(phase)) and (summary := series.summary):
            write = series.writer(summary.p50)
            rows.append(
                [label, write(summary.p50), f"median; {uncertainty(series, summary, write)}"]
            )
    if "overhead" in metrics:
        bounds = metrics.get("overhead_interval")
        extent = "95%: {:+.1%} to {:+.1%}".format(*bounds) if bounds else "too few for an interval"
        rows.append(["overhead", f"{metrics['overhead']:+.1%}", extent])
    if limits := metrics.get("limits"):
        rate = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s"
        rows.append(["compute limit", rate, f"a {limits['dtype']} matrix product"])
        rows.append(["memory limit", f"{size(limits['bytes_per_second'])}/s", "a copy"])
    return table(rows, right=[1])


def _time_columns(rows: Sequence[Layer]) -> list[Column]:
    # No unit above the millisecond, in which a slow model's layers would all read 0.000.
    unit, scale = time_unit(min(1e6, max(row.time("total")[0] or 0 for row in rows)))

    def write(ns: float | None) -> str:
        return f"{(ns or 0) / scale:.3f}"

    def spread(row: Layer) -> str:
        quartiles = row.time("total")[1]
        return write((quartiles[1] - quartiles[0]) / 2) if quartiles else ""

    on_device = rows[0].device_total_ns is not None
    return [
        ("calls", _calls),
        (f"host {unit}", lambda row: write(row.total_ns) if on_device else ""),
        (f"self {unit}", lambda row: write(row.time("self")[0])),
        (f"total {unit}", lambda row: write(row.time("total")[0])),
        ("+/-", spread),
        ("share", lambda row: f"{row.share or 0:.1%}"),
        ("GFLOP/s", _amount("gflops_per_second", lambda rate: figure(rate, 3))),
    ]


def _near_limits(benchmark: Benchmark) -> list[str]:
    rows = sorted(
        (row for row in benchmark.layers if row.bound), key=lambda row: -(row.time("self")[0] or 0)
    )[:_HEAVIEST_SHOWN]
    columns: list[Column] = [
        ("self time", lambda row: duration(row.time("self")[0] or 0)),
        ("bound by", lambda row: str(row.bound)),
        ("of that limit", lambda row: f"{row.share_of_limit:.0%}"),
    ]
    return _table(rows, _labels(rows, tree=False), columns)


def profile(benchmark: Benchmark) -> list[str]:
    rows, remark = _shown(benchmark)
    if not rows:
        return _headline(benchmark) + remark
    labels = _labels(rows, _is_tree(benchmark))
    sizes: list[Column] = [
        ("output", _output),
        ("params", _amount("parameters")),
        ("MACs", _macs),
        ("allocated", _amount("allocated_bytes", size)),
        ("peak", _amount("peak_bytes", size)),
    ]
    tables = _table(rows, labels, _time_columns(rows)) + _table(rows, labels, sizes)
    return _headline(benchmark) + tables + remark + _near_limits(benchmark)


def trace(benchmark: Benchmark) -> list[str]:
    metrics, rows = benchmark.metrics, []
    if not benchmark.series:
        return ["  The ranges were emitted for Nsight."]
    step, *parts = benchmark.series
    write = step.writer(whole := statistics.fmean(step.samples))
    extent = span(min(step.samples), max(step.samples), write)
    rows.append(["step", write(whole), f"traced; mean of {len(step.samples)}, from {extent}"])
    for part in parts:
        mean = statistics.fmean(part.samples)
        rows.append([_STEP_PARTS[part.phase], write(mean), f"{mean / whole:.1%}"])
    for key, label in (("peak_bytes", "peak memory"), ("peak_device_bytes", "on the device")):
        if metrics.get(key):
            rows.append([label, size(metrics[key]), "above what was held as recording began"])
    top = benchmark.layers[1 : 1 + _HEAVIEST_SHOWN] if "view" not in metrics else benchmark.layers
    columns = [column for column in _time_columns(benchmark.layers) if "self" not in column[0]]
    columns.append(("allocated", _amount("allocated_bytes", size)))
    files = [f"  {inert(path)}" for path in metrics["traces"]]
    opening = "  Open with ui.perfetto.dev, or give TensorBoard the folder:"
    return (
        table(rows, right=[1]) + _table(top, _labels(top, False), columns) + ["", opening, *files]
    )
