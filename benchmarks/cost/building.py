"""The first build's time, and the memory of all its processes together."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.support.common import TOOL, report


def main(folder: Path) -> None:
    start, peak = time.perf_counter(), 0
    environment = {**os.environ, "TORCHBENCH_NATIVE_CACHE": str(folder)}
    process = psutil.Popen([*TOOL, "build"], env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.25)  # looking takes a core from the compiler
    seconds = time.perf_counter() - start
    assert process.returncode == 0 and list(folder.glob("*.so"))
    report("the first build", f"{seconds:.0f} s", "", None, "60 s", seconds < 60)
    report("its peak memory", f"{peak / 1e9:.2f} GB", "", None, "3 GB", peak < 3e9)
