"""The standard output of PyTorch's load_benchmark_torch and speed_benchmark_torch.

Some readers match these lines with a regex, so the key order and the spacing are fixed. FAI-PEP
counts value rows against its spec's `iter`, so there is one for each sample and no other.
"""

import math
from collections.abc import Sequence

OPENING = "Starting benchmark."
FORWARD_OPENING = f"{OPENING}\nRunning warmup runs.\nMain runs.\n"
_ROW = 'PyTorchObserver {{"type": "NET", "unit": "us", "metric": "latency", "value": "{}"}}\n'


def load_rows(samples_ns: Sequence[float]) -> str:
    return "".join(_ROW.format(int(ns // 1000)) for ns in samples_ns)


def forward_rows(samples_ns: Sequence[float]) -> str:
    """Returns a row per sample, with fractional microseconds so that a fast call is not 0."""
    return "".join(_ROW.format(f"{ns / 1000:g}") for ns in samples_ns)


def closing(samples_ns: Sequence[float]) -> str:
    mean_us = sum(samples_ns) / len(samples_ns) / 1000 if samples_ns else math.nan
    rate = 1e6 / mean_us if mean_us else math.inf
    return f"Main run finished. Microseconds per iter: {mean_us:g}. Iters per second: {rate:g}\n"
