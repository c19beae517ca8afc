"""The findings of a torch.profiler trace. traces/causes.py measures each cause."""

from collections.abc import Iterator

from torchbench_native.findings.rule import step_ns
from torchbench_native.results.details.findings import Finding
from torchbench_native.results.model import Benchmark
from torchbench_native.text import duration

# Each cause's message, and what to try.
_WORDS = {
    "launch_bound": (
        "The step is launch-bound: the device waits for the host to launch its next kernel, "
        "{count:,.0f} times per step, for about {each} each.",
        'Use a larger batch, or CUDA graphs through torch.compile(mode="reduce-overhead"). The '
        "profiler slows launches too, so confirm the gain with `compare`.",
    ),
    "device_sync": (
        "The host waits for the device, as .item() and .cpu() make it do. It cannot queue the next "
        "kernels meanwhile.",
        "Keep the value on the device, and read it only every N steps.",
    ),
    "host_to_device_copy": (
        "Data is copied to the device from pageable memory, which is slow and blocks the host.",
        "Give the DataLoader pin_memory=True, and copy with non_blocking=True.",
    ),
    "data_wait": (
        "The step waits for the DataLoader.",
        "Give the DataLoader more workers, or reduce its work per example.",
    ),
    "slow_host_code": (
        "The step waits for Python, NumPy or I/O on the host{inside}.",
        "Take this work out of the step: compute it once, or do it only every N steps.",
    ),
    "small_operators": (
        "Python runs {count:,.0f} operators per step{inside}, of about {each} each, which is "
        "mostly overhead.",
        "Replace the loop with one operation on the whole tensor.",
    ),
    "exposed_communication": (
        "Collectives run while nothing is computed, so communication is exposed.",
        "Communicate less often, with a larger batch or with accumulation under no_sync().",
    ),
    "float32_products": (
        "Matrix products and convolutions run in float32, without tensor cores.",
        'Call torch.set_float32_matmul_precision("high"), or use autocast. Both lower precision.',
    ),
    "straggler": (
        "{name} is the straggler: the other ranks wait this much longer in their collectives.",
        "Compare its trace with another rank's, and look for a slower loader, batch or device.",
    ),
}


def find(benchmark: Benchmark) -> Iterator[Finding]:
    if benchmark.trace is None or not (whole := step_ns(benchmark)):
        return
    for cause in benchmark.trace.causes:
        message, advice = _WORDS[cause.code]
        inside = f" in {cause.function}()" if cause.function[:1] not in ("", "<") else ""
        each = duration(cause.ns / (cause.count or 1), 2)
        message = message.format(count=cause.count, each=each, inside=inside, name=benchmark.name)
        source = f"in {cause.function}" if cause.function else ""
        yield Finding(
            cause.code, min(1, cause.ns / whole), cause.file, cause.line, message, advice, source
        )
