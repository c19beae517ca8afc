"""What is shown of a call on an accelerator, besides its latency."""

from torchbench_native.report.document import Section, Table, details
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results.model import Benchmark
from torchbench_native.text import Writer, figure, size, time_writer

_LAUNCH_BOUND_FROM = 1.25  # what a CUDA graph would gain


def time_rows(benchmark: Benchmark, write: Writer) -> list[list[str]]:
    metrics, rows, phase = benchmark.metrics, [], benchmark.series[0].phase
    for side, meaning in (("host", "until the call returned"), ("device", "between its events")):
        if (typical := median_of(benchmark, f"{phase}_{side}")) is not None:
            rows.append([side, write(typical), meaning])
    if (own := metrics.get("kernel_ns")) is not None:
        rows.append(["kernels", write(own), "the device's own time, without waits for the host"])
    if rate := metrics.get("pipelined_calls_per_second"):
        rows.append(["pipelined", f"{figure(rate)} /s", "calls, with no wait between them"])
    return rows


def memory_rows(benchmark: Benchmark) -> list[list[str]]:
    metrics, rows = benchmark.metrics, []
    for label, count, meaning in (
        (
            "device memory",
            metrics.get("peak_device_bytes"),
            "at the peak, besides weights and inputs",
        ),
        ("  allocated", metrics.get("allocated_device_bytes"), "with them"),
        ("  reserved", metrics.get("reserved_device_bytes"), "by torch's allocator"),
        (
            "  in use",
            metrics.get("driver_device_bytes"),
            "as the driver sees it, for all processes",
        ),
    ):
        if count is not None:
            rows.append([label, size(count), meaning])
    return rows


def what_binds(benchmark: Benchmark) -> list[str]:
    if (gain := benchmark.metrics.get("graph_gain")) is None:
        return []
    idle = f"The device waits for the host for {1 - 1 / gain:.0%} of a call"
    if gain < _LAUNCH_BOUND_FROM:
        return [f"{idle}, so a CUDA graph would gain little."]
    line = f"Bound by launches. {idle}, so a CUDA graph could be up to {gain:.1f}x as fast. "
    if benchmark.metrics.get("kernel_method") == "profiler":
        line += "First remove any wait for the device inside the call, such as .item(). "
    return [line + "Try --compile-mode reduce-overhead, or a larger batch."]


def conditions(benchmark: Benchmark) -> list[str]:
    settings, metrics, parts = benchmark.settings, benchmark.metrics, []
    if driver := settings.get("driver"):
        parts.append(f"driver {driver}")
    if clock := metrics.get("sm_clock_mhz"):
        most = settings.get("max_sm_clock_mhz")
        parts.append(f"{clock:,.0f}{f' of {most:,}' if most else ''} MHz")
    if watts := settings.get("power_limit_watts"):
        parts.append(f"at most {watts:g} W")
    if tf32 := settings.get("tf32"):
        parts.append("no TF32" if tf32 == "off" else f"TF32 for {tf32}")
        parts.append(f"cudnn.benchmark {'on' if settings.get('cudnn_benchmark') else 'off'}")
    return [f"device: {', '.join(parts)}"] if parts else []


def section(benchmark: Benchmark, label: str) -> Section:
    write = time_writer(median_of(benchmark) or 0)
    table = Table([], time_rows(benchmark, write) + memory_rows(benchmark), [1])
    lines = details(what_binds(benchmark) + conditions(benchmark))
    return Section([table, *lines], "On the device", label, "workload")
