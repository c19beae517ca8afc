"""The step waits for its data loader."""

from collections.abc import Iterator

from torchbench_native.findings.rule import at, lines_of
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted


def find(benchmark: Benchmark) -> Iterator[Finding]:
    # A trace has its own cause for this, unless untraced steps measured the wait.
    is_traced = benchmark.trace is not None and "untraced_steps" not in benchmark.metrics
    if is_traced or not (share := benchmark.metrics.get("data_share")):
        return
    lines = [each for each in lines_of(benchmark) if each["part"] == "data"]
    line = max(lines, key=lambda each: (each.get("in_worker", False), each["share"]), default=None)
    if (workers := benchmark.settings.get("workers")) == 0:
        message = "The step waits while the DataLoader prepares each batch in the same process."
        advice = "Give the DataLoader num_workers=2 or more, so that it works ahead."
        advice += " With no core to spare, make this line cheaper."
    else:
        whose = f"DataLoader's {counted(workers, 'worker')}" if workers else "DataLoader"
        message = f"The step waits for the {whose}, which cannot keep up."
        advice = "Raise num_workers if there are free cores. Otherwise do this work once, ahead "
        advice += "of training, and load the result."
    yield at(line, "data_wait", share, message, advice)
