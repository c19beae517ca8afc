"""Real traces for the benchmarks: other people's from a folder, and CPU traces recorded here."""

import gzip
import json
import os
from collections.abc import Callable
from pathlib import Path

import torch

FOLDER_VARIABLE = "TORCHBENCH_GPU_TRACES"
PEER_PYTHON = os.environ.get("TORCHBENCH_HTA_PYTHON", ".venv-peers/bin/python")
# Prints Holistic Trace Analysis's span and idle time, in microseconds, for the trace in argv[1].
PEER = """
import json, os, sys
os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
from hta.trace_analysis import TraceAnalysis
path = sys.argv[1]
analysis = TraceAnalysis({0: path}, os.path.dirname(path), include_last_profiler_step=True)
row = analysis.get_temporal_breakdown(visualize=False).iloc[0]
analysis.get_gpu_kernel_breakdown(visualize=False)
print(json.dumps([float(row["kernel_time(us)"]), float(row["idle_time(us)"])]))
"""


def gpu_traces() -> list[Path]:
    """The traces in the folders that the variable lists."""
    folders = filter(None, os.environ.get(FOLDER_VARIABLE, "").split(os.pathsep))
    return [path.resolve() for each in folders for path in sorted(Path(each).rglob("*.json.gz"))]


def loaded(path: Path) -> dict:
    return json.loads(gzip.decompress(path.read_bytes()), strict=False)


def record(step: Callable[[], object], path: Path, steps: int = 5) -> Path:
    schedule = torch.profiler.schedule(wait=0, warmup=2, active=steps, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True, with_stack=True) as profiler:
        for _ in range(2 + steps):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(path))
    return path
