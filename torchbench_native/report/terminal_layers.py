"""The lines of a count or a profile in a terminal."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torchbench_native.report.columns import paragraph, table
from torchbench_native.results.layers import Counts, Layer, LayerChange
from torchbench_native.results.model import Benchmark
from torchbench_native.results.text import counted, duration, figure, scaled, size, time_unit

Column = tuple[str, Callable[[Layer], str]]
_ROWS_UNASKED = 40
_CHANGES_SHOWN = 12


def _known(value: float | None, write: Callable[[float], str]) -> str:
    return write(value) if value else ""


def _amount(field: str, write: Callable[[float], str] = scaled) -> Callable[[Layer], str]:
    return lambda row: _known(getattr(row, field), write)


def _macs(row: Layer) -> str:
    return _known(row.macs, scaled) + "+?" * row.uncounted


def _calls(row: Layer) -> str:
    return "?" if row.calls is None else f"{row.calls:.4g}" if row.calls % 1 else f"{row.calls:.0f}"


def _output(row: Layer) -> str:
    shapes = ["x".join(map(str, shape)) or "()" for shape in row.output_shapes or ()]
    return "".join(shapes[:1]) + f" +{len(shapes) - 1}" * (len(shapes) > 1)


def _labels(rows: Sequence[Layer], tree: bool) -> list[str]:
    """A row is indented under the nearest row above it that is shown."""
    levels: dict[str, int] = {}
    labels = []
    for row in rows:
        above = row.path.rpartition(".")[0]
        while above and above not in levels:
            above = above.rpartition(".")[0]
        nested = tree and bool(row.path) and above in levels
        levels[row.path] = levels[above] + 1 if nested else 0
        name = row.path[len(above) + bool(above) :] if nested else row.path
        kind = "" if row.type in ("operator", row.path) else row.type
        labels.append(" " * levels[row.path] + (f"{name} {kind}".strip() or "(all)"))
    return labels


def _table(rows: Sequence[Layer], labels: Sequence[str], columns: Sequence[Column]) -> list[str]:
    filled = [(title, cell) for title, cell in columns if any(map(cell, rows))]
    cells = [
        [label, *(cell(row) for _, cell in filled)] for label, row in zip(labels, rows, strict=True)
    ]
    header = ["", *(title for title, _ in filled)]
    return ["", *table([header, *cells], right=range(1, len(header)))] if filled else []


def _shown(benchmark: Benchmark) -> tuple[list[Layer], list[str]]:
    """Unasked, the tree is cut at the greatest depth that fits on a screen."""
    rows = benchmark.layers
    if "view" in benchmark.metrics:
        return rows, [] if rows else ["  No row matches."]
    rows = [row for row in rows if row.calls or row.total_ns or row.parameters or row.macs]
    if benchmark.metrics.get("rows") == "operators":
        rows[1:] = sorted(rows[1:], key=lambda row: -(row.time("total")[0] or row.macs or 0))
    depths = sorted(row.depth for row in rows)
    if len(rows) <= _ROWS_UNASKED:
        return rows, []
    kept = [row for row in rows if row.depth <= max(1, depths[_ROWS_UNASKED] - 1)][:_ROWS_UNASKED]
    hint = "choose with --depth, --path, --top or --by"
    return kept, [f"  {counted(len(rows) - len(kept), 'more row')}: {hint}"]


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
            rows.append([label, duration(summary.p50), f"median of {counted(summary.n, 'call')}"])
    if "overhead" in metrics:
        bounds = metrics.get("overhead_interval")
        span = "95%: {:+.1%} to {:+.1%}".format(*bounds) if bounds else "too few for an interval"
        rows.append(["overhead", f"{metrics['overhead']:+.1%}", span])
    if limits := metrics.get("limits"):
        rate = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s"
        rows.append(["compute limit", rate, f"a {limits['dtype']} matrix product"])
        rows.append(["memory limit", f"{size(limits['bytes_per_second'])}/s", "a copy"])
    return table(rows, right=[1])


def _time_columns(rows: Sequence[Layer]) -> list[Column]:
    unit, scale = time_unit(max(row.time("total")[0] or 0 for row in rows))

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
        ("of limit", lambda row: f"{row.share_of_limit:.0%} {row.bound}" if row.bound else ""),
    ]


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
    return _headline(benchmark) + tables + remark


def changes(found: Sequence[LayerChange]) -> list[str]:
    shown, rest = found[:_CHANGES_SHOWN], found[_CHANGES_SHOWN:]
    unit, scale = time_unit(max(max(c.baseline_ns or 0, c.candidate_ns or 0) for c in found))
    rows = [[f"self time, {unit}", "before", "after", "change"]]
    for each in shown:
        sides = (
            "-" if ns is None else f"{ns / scale:.3f}"
            for ns in (each.baseline_ns, each.candidate_ns)
        )
        label = f"{each.path or '(root)'} {each.type if each.type != 'operator' else ''}"
        noise = {True: "", False: "within the noise", None: "too few calls"}[each.clear]
        rows.append([label, *sides, f"{each.difference_ns / scale:+.3f}", noise])
    for label, group in [(counted(len(rest), "more row"), rest)] * bool(rest) + [("all", found)]:
        rows.append([label, "", "", f"{sum(each.difference_ns for each in group) / scale:+.3f}"])
    return table(rows, right=[1, 2, 3])
