"""A generation in detail: its tokens' times, its memory, and what limits it."""

from typing import Any, cast

from torchbench_native.report.document import Block, Statement, Table, details
from torchbench_native.report.views import memory
from torchbench_native.report.views.statistics import SummaryRow, median_of, median_row
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, figure, size

_BINDS_FROM = 0.35  # of a limit. Real kernels seldom reach much more than twice that.
MEANINGS = {
    "bandwidth": "Bandwidth binds, so smaller weights or a larger batch would help.",
    "arithmetic": "Arithmetic binds, so a larger batch would not help.",
    "neither": "Neither binds: the time goes to overhead, such as Python's, or to slow kernels.",
}
_BEYOND_THE_LIMITS = (
    "What binds later tokens is not known: they ran faster than the limits measured for this "
    "machine allow. Weights that fit in a cache can do that, and so can other work that slowed "
    "the measurement of the limits."
)


def _gaps(benchmark: Benchmark) -> list[list[str]]:
    if not (series := benchmark.phase("next_token")) or not series.samples:
        return []
    row = SummaryRow(benchmark, series)
    tails = [(name, row.figure(name)) for name in ("p50", "p90", "p99", "p100")]
    names = {"p50": "median", "p100": "longest"}
    rows = [
        [f"  {names.get(name, name)} gap", duration(ns)] for name, ns in tails if ns is not None
    ]
    rows[0].append(f"of {counted(len(series.samples), 'gap')} between tokens")
    return rows


def _rates(benchmark: Benchmark) -> list[list[str]]:
    metrics, rows = benchmark.metrics, []
    remark = "over the whole batch" if (benchmark.settings.get("batch_size") or 1) > 1 else ""
    for label, rate in (
        ("prompt rate", metrics.get("prompt_tokens_per_second")),
        ("output rate", metrics.get("output_tokens_per_second")),
    ):
        rows += [[label, f"{figure(rate)} /s", f"tokens {remark}".strip()]] if rate else []
    if (count := metrics.get("kv_bytes_per_token")) is not None:
        cross = metrics.get("cross_kv_bytes_per_token")
        also = f"; and {cross:,} B for each of the encoder's" if cross else ""
        rows.append(["cache", f"{count:,} B", f"for each token{also}"])
    return rows


def possible_share(benchmark: Benchmark, name: str) -> float | None:
    """A share of one of the machine's limits. Above 100%, that limit does not apply."""
    share = cast(float | None, benchmark.metrics.get(name))
    return share if share is not None and share <= 1 else None


def _later_shares(benchmark: Benchmark) -> tuple[float | None, float | None]:
    """Of the bandwidth and of the arithmetic. If either is impossible, neither is given."""
    names = "token_share_of_bandwidth", "token_share_of_compute"
    bandwidth, compute = (possible_share(benchmark, name) for name in names)
    if bandwidth is None or (compute is None and names[1] in benchmark.metrics):
        return None, None
    return bandwidth, compute


def bound_by(benchmark: Benchmark) -> str | None:
    """For the later tokens: a key of MEANINGS."""
    bandwidth, compute = _later_shares(benchmark)
    if bandwidth is None:
        return None
    if max(bandwidth, compute := compute or 0) < _BINDS_FROM:
        return "neither"
    return "bandwidth" if bandwidth >= compute else "arithmetic"


def what_binds(benchmark: Benchmark) -> list[str]:
    has_limits = "token_bytes" in benchmark.metrics and benchmark.phase("output_token")
    if (bound := bound_by(benchmark)) is None:
        return [_BEYOND_THE_LIMITS] if has_limits else []
    metrics, verdict = benchmark.metrics, MEANINGS[bound]
    bandwidth, limits = metrics["token_share_of_bandwidth"], metrics["limits"]
    shares = f"{bandwidth:.0%} of this machine's bandwidth ({size(limits['bytes_per_second'])}/s)"
    if (compute := metrics.get("token_share_of_compute")) is not None:
        rate = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s in {limits['dtype']}"
        shares += f" and {compute:.0%} of its arithmetic ({rate})"
    lines = [f"Later tokens use {shares}. {verdict}"]
    if (share := possible_share(benchmark, "share_of_compute")) is not None:
        lines.append(f"The first token uses {share:.0%} of the arithmetic.")
    return lines


def overview_cells(benchmark: Benchmark) -> dict[str, Any]:
    """Its columns in a sweep or a suite. They are None for any other kind."""
    metrics, gaps = benchmark.metrics, benchmark.phase("next_token")
    bandwidth, compute = _later_shares(benchmark)
    return {
        "first token": median_of(benchmark, "first_token"),
        "later token": median_of(benchmark, "output_token"),
        "p90 gap": gaps and SummaryRow(benchmark, gaps).figure("p90"),
        "prompt tokens/s": metrics.get("prompt_tokens_per_second"),
        "tokens/s": metrics.get("output_tokens_per_second"),
        "cache a token": metrics.get("kv_bytes_per_token"),
        "bandwidth": bandwidth,
        "arithmetic": compute,
        "bound by": bound_by(benchmark),
    }


def statement(benchmark: Benchmark) -> Statement:
    first, later = (median_of(benchmark, each) or 0 for each in ("first_token", "output_token"))
    times = f"{duration(first)} to the first token, then {duration(later)} for each"
    return Statement(benchmark.name, times, "medians", what_binds(benchmark)[:1])


def blocks(benchmark: Benchmark) -> list[Block]:
    rows = median_row(benchmark, "first_token", "first token")
    rows += median_row(benchmark, "output_token", "each later token") + _gaps(benchmark)
    rows += median_row(benchmark, "request", "whole request")
    rows += _rates(benchmark) + memory.peak_rows(benchmark)
    lines = [*what_binds(benchmark), memory.work_in_words(benchmark)]
    return [Table([], rows, [1]), *details(lines)]
