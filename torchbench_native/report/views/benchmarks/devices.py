"""What is shown of a call on an accelerator, besides its latency."""

from torchbench_native.report.document import Section, Table, details
from torchbench_native.report.views.metric_rows import metric_row
from torchbench_native.report.views.statistics import median_of
from torchbench_native.results.model import Benchmark
from torchbench_native.text import Writer, time_writer

_LAUNCH_BOUND_FROM = 1.25  # the possible speed-up from a CUDA graph


def time_rows(benchmark: Benchmark, write: Writer) -> list[list[str]]:
    rows, phase = [], benchmark.series[0].phase
    sides = {"host": "until the call returned", "device": "between the device's events"}
    for side, meaning in sides.items():
        if (typical := median_of(benchmark, f"{phase}_{side}")) is not None:
            rows.append([f"{side} time", write(typical), meaning])
    for key in ("kernel_ns", "pipelined_calls_per_second"):
        rows += metric_row(benchmark, key)
    return rows


def memory_rows(benchmark: Benchmark) -> list[list[str]]:
    keys = (f"{each}_device_bytes" for each in ("peak", "allocated", "reserved", "driver"))
    return [row for key in keys for row in metric_row(benchmark, key)]


def bottleneck(benchmark: Benchmark) -> list[str]:
    if (gain := benchmark.metrics.get("graph_gain")) is None:
        return []
    idle = f"The device waits for the host during {1 - 1 / gain:.0%} of a call"
    if gain < _LAUNCH_BOUND_FROM:
        return [f"{idle}, so a CUDA graph would gain little."]
    line = f"The model is launch-bound. {idle}, so a CUDA graph could give a speed-up of up to "
    line += f"{gain:.1f}x. "
    if benchmark.metrics.get("kernel_method") == "profiler":
        line += "First remove any synchronisation inside the call, such as .item(). "
    return [line + "Try --compile-mode reduce-overhead, or a larger batch."]


def conditions(benchmark: Benchmark) -> list[str]:
    settings, metrics, parts = benchmark.settings, benchmark.metrics, []
    if driver := settings.get("driver"):
        parts.append(f"driver {driver}")
    if clock := metrics.get("sm_clock_mhz"):
        most = settings.get("max_sm_clock_mhz")
        parts.append(f"{clock:,.0f}{f' of {most:,}' if most else ''} MHz")
    if watts := settings.get("power_limit_watts"):
        parts.append(f"power limit {watts:g} W")
    if tf32 := settings.get("tf32"):
        parts.append("no TF32" if tf32 == "off" else f"TF32 for {tf32}")
        parts.append(f"cudnn.benchmark {'on' if settings.get('cudnn_benchmark') else 'off'}")
    return [f"device: {', '.join(parts)}"] if parts else []


def section(benchmark: Benchmark, label: str) -> Section:
    write = time_writer(median_of(benchmark) or 0)
    table = Table([], time_rows(benchmark, write) + memory_rows(benchmark), [1])
    lines = details(bottleneck(benchmark) + conditions(benchmark))
    return Section([table, *lines], "On the device", label, "workload")
