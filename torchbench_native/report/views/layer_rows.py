"""Which rows of a count or a profile are shown by default, and their short tables."""

import re
from collections.abc import Sequence

from torchbench_native.report.document import Table
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.layers.rows import (
    UNEXPLAINED,
    Layer,
    LayerChange,
    self_time,
    total_time,
)
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, scaled, shape_text, time_unit, time_writer

_ROWS_UNASKED = 40
_CHANGES_SHOWN = 12
_HEAVY_SHARE = 0.02
BETWEEN = "(between operators: Python, and dispatch)"


def unasked(benchmark: Benchmark) -> tuple[list[Layer], int]:
    """The tree, as deep as fits a screen, and how many rows are left out."""
    rows = benchmark.layers
    if "view" in benchmark.metrics:
        return rows, 0
    rows = [row for row in rows if row.calls or row.total_ns or row.parameters or row.macs]
    if benchmark.metrics.get("rows") == "operators":
        rows[1:] = sorted(rows[1:], key=lambda row: -(total_time(row) or row.macs or 0))
    if len(rows) <= _ROWS_UNASKED:
        return rows, 0
    deepest = max(1, sorted(row.depth for row in rows)[_ROWS_UNASKED] - 1)
    kept = [row for row in rows if row.depth <= deepest][:_ROWS_UNASKED]
    return kept, len(rows) - len(kept)


def least_heavy(whole_ns: float, threshold_ns: float | None) -> float:
    return _HEAVY_SHARE * whole_ns if threshold_ns is None else threshold_ns


def heavy(benchmark: Benchmark, threshold_ns: float | None) -> tuple[list[Layer], float, float]:
    """The rows whose self time reaches a threshold, the time of all others, and the threshold."""
    # A filtered result may lack slow rows, so it gets none.
    rows = [] if "view" in benchmark.metrics else [*filter(self_time, benchmark.layers)]
    whole = sum(map(self_time, rows))
    least = least_heavy(whole, threshold_ns)
    over = sorted((row for row in rows if self_time(row) >= least), key=self_time, reverse=True)
    return over, max(0, whole - sum(map(self_time, over))), least


def share_outside(operators: Sequence[Layer]) -> float:
    """Returns the share of a call that is spent outside operators, or 0 if it is negligible."""
    shares = [row.share for row in operators if row.path and row.share and row.total_ns]
    return rest if shares and (rest := 1 - sum(shares)) >= 0.0005 else 0


def with_the_rest(benchmark: Benchmark, operators: list[Layer]) -> list[Layer]:
    """Adds a row for the time between operators, so that the shares add up to the whole call."""
    if "view" in benchmark.metrics or not (share := share_outside(operators)):
        return operators
    took = share * total_time(benchmark.layers[0])
    return [*operators, Layer(BETWEEN, "operator", 1, took, took, share=share)]


def shapes(row: Layer) -> str | None:
    return ", ".join(map(shape_text, row.output_shapes or ())) or None


def macs_of(row: Layer) -> str:
    known = scaled(row.macs) if row.macs else ""
    return f"{known}+?" if row.uncounted else known


def short_table(benchmark: Benchmark) -> Table:
    """Returns a compact layer table for a notebook or a pull request."""
    rows, left_out = unasked(benchmark)
    timed = any(row.total_ns is not None for row in rows)
    write = time_writer(max(map(total_time, rows), default=0))
    side = "device " if any(row.device_total_ns is not None for row in rows) else ""
    titles = [f"{side}self", f"{side}total", "share"] if timed else []
    header, cells = ["layer", "type", *titles, "parameters", "MACs"], []
    for row in rows:
        own, total = write(self_time(row)), write(total_time(row))
        times = [own, total, f"{row.share or 0:.1%}"] if timed else []
        parameters = scaled(row.parameters) if row.parameters else ""
        cells.append([row.label, row.type, *times, parameters, macs_of(row)])
    if left_out:
        cells.append([f"{left_out:,} more"])
    return Table(header, cells, range(2, len(header)))


def short_path(path: str) -> str:
    """Shortens a deep path of a trace, in which each module's own name is unique."""
    return re.sub(r"^(\w+_\d+\.){2,}(?=\w+_\d+\.\w+_\d)", "...", path)


def shown_and_rest(
    changes: Sequence[LayerChange], most: int
) -> tuple[list[LayerChange], list[LayerChange]]:
    layers = [each for each in changes if each.path != UNEXPLAINED]
    return layers[:most] + [each for each in changes if each.path == UNEXPLAINED], layers[most:]


def step_change_tables(comparison: Comparison) -> list[Table]:
    """The parts of two scripts' steps, and the lines that changed."""
    if not comparison.parts:
        return []
    unit, scale = time_unit(max(each.baseline_ns or 0 for each in comparison.parts))
    unit += " per sample" if comparison.per_sample else ""

    def table(title: str, changes: Sequence[LayerChange], notes: Sequence[str]) -> Table:
        rows = []
        for each in changes:
            sides = (
                "-" if ns is None else f"{ns / scale:.3f}"
                for ns in (each.baseline_ns, each.candidate_ns)
            )
            rows.append([short_path(each.path), *sides, f"{each.difference_ns / scale:+.3f}"])
        return Table(
            [f"{title}, {unit}", "baseline", "candidate", "change"], rows, [1, 2, 3], notes
        )

    tables = [table("mean of each part", comparison.parts, ())]
    if lines := comparison.lines:
        tables.append(table("lines that changed", lines, [each.type for each in lines]))
    if on_host := comparison.host_changes:
        tables.append(table("on the host", on_host, ()))
    return tables


def change_table(changes: Sequence[LayerChange]) -> Table:
    """The clearest changes, then the rest and the sum."""
    unit, scale = time_unit(max(max(c.baseline_ns or 0, c.candidate_ns or 0) for c in changes))

    def total(some: Sequence[LayerChange]) -> str:
        return f"{sum(each.difference_ns for each in some) / scale:+.3f}"

    rows, (shown, rest) = [], shown_and_rest(changes, _CHANGES_SHOWN)
    for each in shown:
        times = each.baseline_ns, each.candidate_ns
        sides = ("-" if ns is None else f"{ns / scale:.3f}" for ns in times)
        name = short_path(each.label) if each.note else each.label
        label = name if each.type == "operator" else f"{name} {each.types}".strip()
        rows.append([label, *sides, total([each]), each.doubt])
    if rest:
        rows.append([counted(len(rest), "more row"), "", "", total(rest)])
    rows.append(["total", "", "", total(changes)])
    return Table([f"self time, {unit}", "baseline", "candidate", "change", ""], rows, [1, 2, 3])
