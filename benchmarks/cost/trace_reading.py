"""`report` on large traces: its speed beside Holistic Trace Analysis (HTA), and its memory.

The large files repeat the largest trace of TORCHBENCH_GPU_TRACES, with shifted times and ids.
"""

import json
import os
import subprocess
from pathlib import Path

from benchmarks.support import traces
from benchmarks.support.common import TOOL, report, report_paired, rounds, seconds_of, wall

_IDS = ("correlation", "External id", "Sequence number")


def repeated(source: Path, size: float, path: Path) -> Path:
    events = [each for each in traces.loaded(source)["traceEvents"] if each.get("ph") == "X"]
    period = max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events) + 10
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [')
        while file.tell() < size:
            file.write(json.dumps(events)[1:-1] + ",")
            for event in events:
                event["ts"] += period
                for key in event.get("args", {}).keys() & _IDS:
                    event["args"][key] += 10_000_000
        file.write(json.dumps(events[-1]) + "]}")
    return path


def cost(path: Path) -> tuple[float, int]:
    """The seconds and the peak resident bytes of one report."""
    process = subprocess.Popen([*TOOL, "report", path], stdout=subprocess.DEVNULL)
    ended = []
    seconds = seconds_of(lambda: ended.extend(os.wait4(process.pid, 0)))
    if ended[1]:
        raise RuntimeError(f"report failed on {path}")
    return seconds, 1024 * ended[2].ru_maxrss


def main(folder: Path) -> None:
    if not (every := sorted(traces.gpu_traces(), key=lambda each: each.stat().st_size)):
        report("no traces", f"{traces.FOLDER_VARIABLE} names none")
        return
    small = repeated(every[-1], 200e6, folder / "small.json")
    for name, path in ((every[-1].name, every[-1]), ("200 MB of it", small)):
        peer = wall(traces.PEER_PYTHON, "-c", traces.PEER, path)
        took = rounds(3, ours=wall(*TOOL, "report", path), HTA=peer)
        report_paired(f"reading and summarising {name}", took, "HTA", "s", 0.2)
    large = repeated(every[-1], 2e9, folder / "large.json")
    (short, _), (long, peak) = cost(small), cost(large)
    size = large.stat().st_size
    result, peer = f"{peak / 1e9:.2f} GB", f"the file: {size / 1e9:.2f} GB"
    report("peak memory", result, peer, peak / size, "under 1", peak < size)
    growth = long / short * small.stat().st_size / size
    result, peer = f"{long:.1f} s", f"a tenth of it: {short:.1f} s"
    report("its time, per byte", result, peer, growth, "linear: at most 1.2", growth <= 1.2)
