"""The overview of one step of a trace."""

from typing import Any

from torchbench_native.report.views.charts.axes import Axis, Unit
from torchbench_native.results.details.trace import TraceDetails
from torchbench_native.text import duration

_KINDS = ("range", "module", "host", "compute", "communication", "copies")


def of(details: TraceDetails) -> dict[str, Any]:
    whole, lanes = details.overview_ns or 1, []
    for lane in details.overview:
        spans = [
            {
                "name": name,
                "kind": kind if kind in _KINDS else "host",
                "style": f"left:{start / whole:.4%};width:{(end - start) / whole:.4%}",
                "tip": f"{name}\n{duration(end - start, 3)}, from {duration(start)}",
            }
            for start, end, name, kind in lane.spans
        ]
        lanes.append({"name": lane.name, "spans": spans})
    return {"lanes": lanes, "axis": Axis(0, whole, Unit.suiting(whole, "ns"))}
