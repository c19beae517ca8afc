"""The host waits for the device, to read a value from it."""

from collections.abc import Iterator

from torchbench_native.findings.rule import at, outside_the_loader
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.model import Benchmark


def find(benchmark: Benchmark) -> Iterator[Finding]:
    if lines := [each for each in outside_the_loader(benchmark) if each.get("waits_for_device")]:
        message = (
            "The host waits for the device here, so it cannot queue the next kernels meanwhile."
        )
        advice = "Keep the value on the device, and read it only every N steps. That gains the "
        advice += "time for which the device then sits idle, not the whole wait."
        line, share = max(lines, key=lambda each: each["share"]), sum(e["share"] for e in lines)
        yield at(line, "device_sync", share, message, advice)
