"""The pie, and the data from which the page's script draws the table and the flame chart."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from markupsafe import Markup

from torchbench_native.report.document import Chart, Section, chart_section
from torchbench_native.report.palette import OTHER, SERIES
from torchbench_native.report.views.layer_rows import heavy
from torchbench_native.report.views.sheets import shapes
from torchbench_native.results.layer_views import own_weights, parents_of
from torchbench_native.results.layers import Layer, self_time
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, inert, time_writer

_MOST_SLICES = 40
_LABELLED_SHARE = 0.025


def colours_for(benchmarks: Sequence[Benchmark]) -> dict[str, str]:
    """For the types that weigh most. A type has one colour on the whole page."""
    weights: defaultdict[str, float] = defaultdict(float)
    for benchmark in benchmarks:
        own = own_weights(benchmark.layers, nested=True)
        whole = sum(own.values()) or 1
        for row in benchmark.layers:
            weights[_kind(row)] += own[row.path] / whole
    ranked = sorted((kind for kind in weights if weights[kind] > 0), key=lambda k: -weights[k])
    return dict(zip(ranked, SERIES, strict=False))


def _kind(row: Layer) -> str:
    return row.path if row.type == "operator" else row.type


def _point(turn: float, radius: float) -> tuple[float, float]:
    angle = 2 * math.pi * turn
    return round(radius * math.sin(angle), 2), round(-radius * math.cos(angle), 2)


def _pie(
    benchmark: Benchmark, label: str, threshold_ns: float | None, colours: dict[str, str]
) -> list[Section]:
    over, rest, least = heavy(benchmark, threshold_ns)
    parts = [(r.label, r.type, self_time(r), colours.get(_kind(r), OTHER)) for r in over]
    if crowd := parts[_MOST_SLICES:]:
        name = f"{counted(len(crowd), 'more layer')} over the threshold"
        parts[_MOST_SLICES:] = [(name, "", sum(ns for _, _, ns, _ in crowd), OTHER)]
    if rest > 0.5:
        parts.append(("other", "", rest, "var(--rest)"))
    if not (whole := sum(ns for _, _, ns, _ in parts)):
        return []
    write, slices, start = time_writer(parts[0][2]), [], 0.0
    for name, kind, ns, colour in parts:
        share = ns / whole
        # Two arcs, since one cannot be a whole circle.
        ends = (_point(start + share * part, 100) for part in (0, 0.5, 1))
        first, middle, last = (f"{x} {y}" for x, y in ends)
        path = f"M0 0L{first}A100 100 0 0 1 {middle}A100 100 0 0 1 {last}Z"
        label_at = _point(start + share / 2, 82) if share >= _LABELLED_SHARE else None
        kind = "" if kind == "operator" else kind
        words = {"name": name, "type": kind, "time": write(ns), "share": f"{share:.1%}"}
        slices.append(words | {"colour": colour, "path": path, "label_at": label_at})
        start += share
    caption = f"Those with {duration(least)} or more of self time, coloured by type."
    return [chart_section("pie", {"slices": slices}, "Heaviest layers", label, caption)]


def _rows(rows: Sequence[Layer], nested: bool) -> list[list[Any]]:
    """In the order of FIELDS in layers.js."""
    found = []
    for row, parent in zip(rows, parents_of(rows) if nested else [-1] * len(rows), strict=True):
        own, (total, quartiles) = row.time("self")[0], row.time("total")
        spread = quartiles and round((quartiles[1] - quartiles[0]) / 2)
        rate = row.gflops_per_second and round(row.gflops_per_second, 3)
        host = None if row.device_total_ns is None else row.total_ns
        found.append(
            [
                *(inert(row.path), inert(row.type), parent, row.calls),
                *(own and round(own), total and round(total), spread, host and round(host)),
                *(row.share and round(row.share, 5), shapes(row), row.parameters, row.macs),
                *(row.activations, row.uncounted or None, rate, row.allocated_bytes),
                *(row.peak_bytes, row.bound, row.share_of_limit and round(row.share_of_limit, 3)),
                row.backward_total_ns and round(row.backward_total_ns),
            ]
        )
    return found


def sections(
    benchmark: Benchmark, label: str, threshold_ns: float | None, colours: dict[str, str]
) -> list[Section]:
    by_module = benchmark.metrics.get("rows") != "operators"
    tables = {"Modules" if by_module else "Operators": _rows(benchmark.layers, nested=True)}
    if by_module:
        groups = {"Types": benchmark.types, "Operators": benchmark.operators}
        tables |= {name: _rows(rows, nested=False) for name, rows in groups.items() if rows}
    palette = [[inert(kind), colour] for kind, colour in colours.items()]
    data = msgspec.json.encode({"tables": tables, "colours": palette, "other": OTHER}).decode()
    tree = {
        "narrowed": "view" in benchmark.metrics,
        "timed": benchmark.layers[0].total_ns is not None,
        "on_device": benchmark.layers[0].device_total_ns is not None,
        "colours": colours,
        # Nothing in a name can then end the script element that holds it.
        "data": Markup(data.replace("<", "\\u003c")),
    }
    table = Section([Chart("layers", tree)], "Layers", label, "layers")
    return [table, *_pie(benchmark, label, threshold_ns, colours)]
