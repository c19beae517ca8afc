"""The memory of all our processes together, seen from outside."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch
from torch.jit._script import script

from benchmarks.support.common import TOOL, Word, report
from torchbench_native.sources.file import DEMO

BARE = """
import sys
from torch.jit._serialization import load
for _ in range(3):
    load(sys.argv[1])
"""


def memory_over_time(*command: Word) -> list[int]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, readings = psutil.Popen(command, **quiet), []
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            readings.append(sum(member.memory_info().rss for member in family))
        time.sleep(0.005)
    assert process.returncode == 0
    return readings


def main(folder: Path) -> None:
    big = folder / "big.pt"
    script(torch.nn.Sequential(*(torch.nn.Linear(5000, 5000) for _ in range(10)))).save(big)
    ours = max(memory_over_time(*TOOL, "load", big, "--iter", "3"))
    bare = max(memory_over_time(sys.executable, "-c", BARE, big))
    loader = f"the bare loader: {bare / 1e6:.0f} MB"
    report(
        "a 1 GB model",
        f"{ours / 1e6:.0f} MB",
        loader,
        ours / bare,
        "at most 1.1",
        ours <= 1.1 * bare,
    )

    readings = memory_over_time(*TOOL, "load", DEMO, "--iter", "2000")
    early, late = (readings[int(len(readings) * at)] / 1e6 for at in (0.4, 0.9))
    figure, before = "2,000 loads, at 90% of the run", f"at 40%: {early:.1f} MB"
    report(figure, f"{late:.1f} MB", before, late / early, "flat, to 1%", late <= 1.01 * early)
