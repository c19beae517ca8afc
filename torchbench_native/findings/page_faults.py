"""malloc returns memory to the kernel in each step, and the next step faults it in again."""

from collections.abc import Iterator

from torchbench_native.findings.rule import at, lines_of
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.model import Benchmark


def find(benchmark: Benchmark) -> Iterator[Finding]:
    if not (share := benchmark.metrics.get("page_fault_share")):
        return
    lines = (each for each in lines_of(benchmark) if not each.get("in_worker"))
    line = max(lines, key=lambda each: each.get("share_of_page_faults", 0), default=None)
    faults = benchmark.metrics.get("page_faults_per_call")
    count = f"{faults:,.0f} page faults" if faults else "page faults"
    message = f"The kernel handles {count} per step, because malloc gives freed memory back to it."
    advice = "Start Python with MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_MMAP_MAX_=0, which keeps "
    yield at(line, "page_faults", share, message, advice + "that memory.")
