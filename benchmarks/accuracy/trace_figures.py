"""Figures read from real GPU traces, beside a plain sweep and Holistic Trace Analysis (HTA).

TORCHBENCH_GPU_TRACES names folders of .json.gz traces, such as HTA's and TraceLens's test data.
"""

import json
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path

from benchmarks.support import traces
from benchmarks.support.common import output_of, report
from torchbench_native import read

_KEYS = ("device_span_ns", "device_busy_ns", "exposed_communication_ns")
_KINDS = {"kernel": "compute", "gpu_memset": "compute", "memset": "compute"}
_KINDS |= {"gpu_memcpy": "copy", "memcpy": "copy"}


def swept(path: Path) -> list[float]:
    """Span, busy time and exposed communication, from the definitions, in microseconds."""
    edges = []
    for event in traces.loaded(path)["traceEvents"]:
        if kind := _KINDS.get(event.get("cat", "").lower()):
            kind = "nccl" if "nccl" in event["name"][:10] else kind
            edges += [(event["ts"], 1, kind), (event["ts"] + event["dur"], -1, kind)]
    edges.sort()
    running, busy, exposed = Counter(), 0.0, 0.0
    for (time, change, kind), (following, *_) in pairwise(edges):
        running[kind] += change
        busy += (following - time) * (running.total() > 0)
        exposed += (following - time) * (running["nccl"] > 0 and not running["compute"])
    return [edges[-1][0] - edges[0][0], busy, exposed]


def error(ours: list[float], theirs: list[float]) -> float:
    return max(abs(a - b) / max(a, b, 1) for a, b in zip(ours, theirs, strict=False))


def main(_folder: Path) -> None:
    errors, shares = [], []
    for path in traces.gpu_traces():
        found = read(path).benchmarks[0]
        ours = [found.metrics[key] / 1e3 for key in _KEYS]
        errors.append(error(ours, swept(path)))
        try:
            printed = output_of(traces.PEER_PYTHON, "-c", traces.PEER, path)
            span, idle = json.loads(printed.splitlines()[-1])
            peer = f"HTA: {error(ours, [span, span - idle]):.2%}"
        except subprocess.CalledProcessError:
            peer = "HTA cannot read it"
        if (share := found.metrics.get("share_in_modules")) is not None:
            rows = {row.path: row.share for row in found.layers}
            if rows.get("(graph replay)", 0) < 0.01:
                shares.append(share / (1 - rows.get("(communication)", 0)))
                peer += f"; {share:.1%} in modules"
        report(path.name, f"differs from the sweep by {errors[-1]:.4%}", peer)
    if not errors:
        report("no traces", f"{traces.FOLDER_VARIABLE} names none")
        return
    figure, most = f"span, busy and exposed time in {len(errors)} traces", max(errors)
    report(figure, f"within {most:.3%}", "a plain sweep", None, "0.1%", most <= 0.001)
    figure = f"device time given to a module in {len(shares)} eager traces, without collectives"
    result = f"{min(shares):.1%} to {max(shares):.1%}"
    report(figure, result, "", None, "95%", min(shares) >= 0.95)
