"""The data from which the page's scripts draw the layer table, the flame chart and the pie."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from markupsafe import Markup

from torchbench_native.report.document import Chart, Section, chart_section
from torchbench_native.report.palette import OTHER, SERIES
from torchbench_native.report.views.layer_rows import heavy, least_heavy, shapes, with_the_rest
from torchbench_native.results.layers.rows import Layer, self_time
from torchbench_native.results.layers.views import own_weights, parents_of
from torchbench_native.results.model import Benchmark
from torchbench_native.text import inert


def colours_for(benchmarks: Sequence[Benchmark]) -> dict[str, str]:
    """Assigns colours to the most expensive layer types, consistently across the page."""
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


def _as_json(data: object) -> Markup:
    """Returns JSON with `<` escaped, so that no name can close the enclosing script element."""
    return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))


def _pie(
    benchmark: Benchmark, label: str, threshold_ns: float | None, colours: dict[str, str]
) -> list[Section]:
    timed, _, _ = heavy(benchmark, 0)  # all of them, since the page can lower the threshold
    if not (whole := sum(map(self_time, timed))):
        return []
    rows = [
        [inert(row.label), inert(row.type), self_time(row), colours.get(_kind(row), OTHER)]
        for row in timed
    ]
    data = {"rows": rows, "whole": whole, "threshold": least_heavy(whole, threshold_ns)}
    caption = "By self time, coloured by type."
    return [chart_section("pie", {"data": _as_json(data)}, "Slowest layers", label, caption)]


def _rows(rows: Sequence[Layer], nested: bool) -> list[list[Any]]:
    """Returns each layer's values as a list, in the order of FIELDS in layers.js."""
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
    if by_module:
        groups = {
            "Types": benchmark.types,
            "Operators": with_the_rest(benchmark, benchmark.operators),
        }
        tables = {"Modules": _rows(benchmark.layers, nested=True)}
        tables |= {name: _rows(rows, nested=False) for name, rows in groups.items() if rows}
    else:
        tables = {"Operators": _rows(with_the_rest(benchmark, benchmark.layers), nested=True)}
    palette = [[inert(kind), colour] for kind, colour in colours.items()]
    tree = {
        "narrowed": "view" in benchmark.metrics,
        "timed": benchmark.layers[0].total_ns is not None,
        "on_device": benchmark.layers[0].device_total_ns is not None,
        "colours": colours,
        "data": _as_json({"tables": tables, "colours": palette, "other": OTHER}),
    }
    table = Section([Chart("layers", tree)], "Layers", label, "layers")
    return [table, *_pie(benchmark, label, threshold_ns, colours)]
