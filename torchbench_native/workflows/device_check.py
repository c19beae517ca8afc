"""`doctor --device`: times a kernel of known length as `run` would, and judges the result."""

from dataclasses import dataclass

from torchbench_native.options import StoppingOptions
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.model import Result
from torchbench_native.spec import make_spec
from torchbench_native.stats.order import median
from torchbench_native.workflows.run import run

KNOWN_NS = 5_000_000  # long enough that launch overhead, about 20 us, is within the tolerance
ALLOWED_ERROR = 0.02
_CALLS = 50


@dataclass
class DeviceCheck:
    """The outcome of a device check. `times` has each timing's median, or None if it is missing."""

    result: Result
    times: dict[str, float | None]

    @property
    def wrong(self) -> list[str]:
        return [
            name
            for name, took in self.times.items()
            if took is None or abs(took / KNOWN_NS - 1) > ALLOWED_ERROR
        ]


def check_device(device: str) -> DeviceCheck:
    model = "torchbench_native.host.devices.known_kernel:KnownKernel"
    spec = make_spec(model, name="the kernel", arguments={"nanoseconds": KNOWN_NS}, device=device)
    with WorkerPool() as pool:
        result = run(spec, StoppingOptions(iterations=_CALLS, processes=1), pool)
    (benchmark,) = result.benchmarks
    times: dict[str, float | None] = {"latency": median(benchmark.series[0].samples)}
    if benchmark.settings.get("device_name"):
        between = benchmark.phase("forward_device")
        times["between its events"] = median(between.samples) if between else None
        times["without its launch"] = benchmark.metrics.get("kernel_ns")
    return DeviceCheck(result, times)
