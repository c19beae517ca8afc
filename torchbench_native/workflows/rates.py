"""What follows from the times of a generation, a training step, or a call on a device."""

from statistics import fmean, median

from torchbench_native.results.model import Benchmark


def _seconds(benchmark: Benchmark, phase: str) -> float | None:
    series = benchmark.phase(phase)
    return fmean(series.samples) / 1e9 if series and series.samples else None


def _of_generation(benchmark: Benchmark) -> None:
    metrics, batch = benchmark.metrics, benchmark.settings.get("batch_size") or 1
    first, later = _seconds(benchmark, "first_token"), _seconds(benchmark, "output_token")
    if not first or not later:
        return
    metrics["output_tokens_per_second"] = batch / later
    if "prompt_tokens" in metrics:
        metrics["prompt_tokens_per_second"] = metrics["prompt_tokens"] / first
    if limits := metrics.get("limits"):
        if "flops" in metrics:
            peak = limits["flops_per_second"]
            metrics["share_of_compute"] = metrics["flops"] / first / peak
            metrics["token_share_of_compute"] = metrics["token_flops"] / later / peak
        bandwidth = limits["bytes_per_second"]
        metrics["token_share_of_bandwidth"] = metrics["token_bytes"] / later / bandwidth


def _of_training(benchmark: Benchmark) -> None:
    metrics = benchmark.metrics
    if not (step := _seconds(benchmark, "step")):
        return
    if benchmark.settings.get("batch_size") and (rate := benchmark.items_per_second):
        metrics["samples_per_second"] = rate
    if "workers" in benchmark.settings and (waiting := _seconds(benchmark, "data")) is not None:
        metrics["data_share"] = waiting / step
    if "flops" in metrics and (limits := metrics.get("limits")):
        metrics["share_of_compute"] = metrics["flops"] / step / limits["flops_per_second"]


def _of_a_call(benchmark: Benchmark) -> None:
    """A graph takes away the device's waits between its events, and not the wait for its end."""
    between, own = benchmark.phase("forward_device"), benchmark.metrics.get("kernel_ns")
    if own and between and between.samples:
        latency = median(benchmark.series[0].samples)
        idle = max(0.0, min(latency, median(between.samples)) - own)
        benchmark.metrics["graph_gain"] = latency / (latency - idle)


def add_to(benchmark: Benchmark) -> None:
    if benchmark.kind == "generate":
        _of_generation(benchmark)
    elif benchmark.kind == "train":
        _of_training(benchmark)
    else:
        _of_a_call(benchmark)
