"""The metrics that follow from a benchmark's samples, such as throughput and utilisation."""

import pkgutil
from statistics import fmean
from typing import cast

from torchbench_native.results.metrics import METRICS, Metrics
from torchbench_native.results.model import Benchmark


def _mean_seconds(benchmark: Benchmark, phase: str) -> float | None:
    series = benchmark.phase(phase)
    return fmean(series.samples) / 1e9 if series and series.samples else None


def of_generation(benchmark: Benchmark) -> Metrics:
    known, batch = benchmark.metrics, benchmark.settings.get("batch_size") or 1
    first, later = (_mean_seconds(benchmark, each) for each in ("first_token", "output_token"))
    if not first or not later:
        return {}
    found: Metrics = {"output_tokens_per_second": batch / later}
    if "prompt_tokens" in known:
        found["prompt_tokens_per_second"] = known["prompt_tokens"] / first
    if limits := known.get("limits"):
        if "flops" in known:
            peak = limits["flops_per_second"]
            found["share_of_compute"] = known["flops"] / first / peak
            found["token_share_of_compute"] = known["token_flops"] / later / peak
        bandwidth = limits["bytes_per_second"]
        found["token_share_of_bandwidth"] = known["token_bytes"] / later / bandwidth
    return found


def of_training(benchmark: Benchmark) -> Metrics:
    known, found = benchmark.metrics, Metrics()
    if not (step := _mean_seconds(benchmark, "step")):
        return found
    if benchmark.settings.get("batch_size") and (rate := benchmark.items_per_second):
        found["samples_per_second"] = rate
    waiting = _mean_seconds(benchmark, "data")
    if "workers" in benchmark.settings and waiting is not None:
        found["data_share"] = waiting / step
    if "flops" in known and (limits := known.get("limits")):
        found["share_of_compute"] = known["flops"] / step / limits["flops_per_second"]
    return found


def add_to(benchmark: Benchmark) -> None:
    """Adds its workload's rates, and then every metric that says how it is derived."""
    if rates := benchmark.descriptor.rates:
        benchmark.metrics.update(pkgutil.resolve_name(rates)(benchmark))
    for key, metric in METRICS.items():
        if metric.derive and (value := metric.derive(benchmark)) is not None:
            benchmark.metrics.update(cast(Metrics, {key: value}))
