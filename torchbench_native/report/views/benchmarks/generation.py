"""The view of `generate`: token latencies, throughput, memory, and what limits decoding."""

from collections.abc import Iterator
from typing import Any

from torchbench_native.report.document import Block, Section, Statement, Table, details
from torchbench_native.report.views.benchmarks import memory
from torchbench_native.report.views.benchmarks.interface import BenchmarkView
from torchbench_native.report.views.charts import parts, samples
from torchbench_native.report.views.metric_rows import listed_rows, metric_row, possible_share
from torchbench_native.report.views.statistics import SummaryRow, mean_of, median_of, median_row
from torchbench_native.results.model import Benchmark
from torchbench_native.text import counted, duration, figure, size

# Utilisation from which a limit counts as the bottleneck. Real kernels seldom double it.
_BOUND_FROM = 0.35
_ADVICE = {
    "bandwidth": "Decoding is memory-bound, so smaller weights or a larger batch would help.",
    "arithmetic": "Decoding is compute-bound, so a larger batch would not help.",
    "neither": "Decoding is neither memory-bound nor compute-bound. The time goes to overhead, "
    "such as Python's, or to slow kernels.",
}
_BEYOND_THE_LIMITS = (
    "The bottleneck of decoding is unknown: it ran faster than this machine's measured limits "
    "allow. Either the weights fit in a cache, or other work slowed the measurement of the limits."
)


def _gap_rows(benchmark: Benchmark) -> list[list[str]]:
    if not (series := benchmark.phase("next_token")) or not series.samples:
        return []
    row, label = SummaryRow(benchmark, series), benchmark.descriptor.label_of("next_token")
    count = f"median of {counted(len(series.samples), 'gap')} between tokens"
    rows = [[label, duration(row.figure("p50") or 0), count]]
    for field, name in (("p90", "p90"), ("p99", "p99"), ("p100", "max")):
        if (ns := row.figure(field)) is not None:
            rows.append([f"  {name}", duration(ns)])
    return rows


def _rate_rows(benchmark: Benchmark) -> list[list[str]]:
    remark = None if (benchmark.settings.get("batch_size") or 1) > 1 else ""
    rows = metric_row(benchmark, "prompt_tokens_per_second", remark)
    rows += metric_row(benchmark, "output_tokens_per_second", remark)
    cross = benchmark.metrics.get("cross_kv_bytes_per_token")
    also = f"plus {size(cross)} per token of the encoder's input" if cross else ""
    return rows + metric_row(benchmark, "kv_bytes_per_token", also)


def _decode_shares(benchmark: Benchmark) -> tuple[float | None, float | None]:
    """The utilisation of bandwidth and of compute. If either is impossible, neither is given."""
    names = "token_share_of_bandwidth", "token_share_of_compute"
    bandwidth, compute = (possible_share(benchmark, name) for name in names)
    if bandwidth is None or (compute is None and names[1] in benchmark.metrics):
        return None, None
    return bandwidth, compute


def bound_by(benchmark: Benchmark) -> str | None:
    """What limits decoding: "bandwidth", "arithmetic" or "neither". None if that is unknown."""
    bandwidth, compute = _decode_shares(benchmark)
    if bandwidth is None:
        return None
    if max(bandwidth, compute := compute or 0) < _BOUND_FROM:
        return "neither"
    return "bandwidth" if bandwidth >= compute else "arithmetic"


def bottleneck(benchmark: Benchmark) -> list[str]:
    has_limits = "token_bytes" in benchmark.metrics and benchmark.phase("output_token")
    if (bound := bound_by(benchmark)) is None:
        return [_BEYOND_THE_LIMITS] if has_limits else []
    metrics = benchmark.metrics
    bandwidth, limits = metrics["token_share_of_bandwidth"], metrics["limits"]
    shares = f"{bandwidth:.0%} of this machine's memory bandwidth "
    shares += f"({size(limits['bytes_per_second'])}/s)"
    if (compute := metrics.get("token_share_of_compute")) is not None:
        rate = f"{figure(limits['flops_per_second'] / 1e9, 3)} GFLOP/s in {limits['dtype']}"
        shares += f" and {compute:.0%} of its peak compute ({rate})"
    lines = [f"{_ADVICE[bound]} It uses {shares}."]
    if (share := possible_share(benchmark, "share_of_compute")) is not None:
        lines.append(f"Prefill uses {share:.0%} of the peak compute.")
    return lines


class GenerationView(BenchmarkView):
    """Shows prefill and decode separately, because they have different bottlenecks."""

    title = "Generation"
    has_own_statement = True

    @property
    def is_complete(self) -> bool:
        return median_of(self.benchmark, "output_token") is not None

    def _times(self) -> str:
        phases = "first_token", "output_token"
        first, later = (duration(median_of(self.benchmark, each) or 0) for each in phases)
        return f"{first} to the first token, then {later} per token"

    def statement(self) -> Statement:
        return Statement(
            self.benchmark.name, self._times(), "medians", bottleneck(self.benchmark)[:1]
        )

    def opening(self) -> str:
        return f"{self.benchmark.name} takes {self._times()}."

    def blocks(self) -> list[Block]:
        benchmark, rows = self.benchmark, []
        for phase in ("first_token", "output_token"):
            rows += median_row(benchmark, phase, self.workload.label_of(phase))
        rows += _gap_rows(benchmark) + median_row(benchmark, "request", "whole request")
        rows += _rate_rows(benchmark) + listed_rows(benchmark) + memory.peak_rows(benchmark)
        lines = [*bottleneck(benchmark), memory.work_in_words(benchmark)]
        return [Table([], rows, [1]), *details(lines)]

    def breakdown(self) -> list[Block]:
        return self.blocks()

    def charts(self, label: str) -> Iterator[Section]:
        benchmark, count = self.benchmark, self.benchmark.settings["new_tokens"] - 1
        times = {"prefill": mean_of(benchmark.phase("first_token"))}
        times[f"decode, {counted(count, 'token')}"] = count * mean_of(
            benchmark.phase("output_token")
        )
        yield from parts.of_time(times, label)
        if (gaps := benchmark.phase("next_token")) and gaps.samples:
            chart = samples.distribution([SummaryRow(benchmark, gaps)])
            yield Section([chart], "Inter-token latency", label, "distributions")
        yield from parts.of_memory(benchmark, label)

    def case_cells(self) -> dict[str, Any]:
        benchmark, gaps = self.benchmark, self.benchmark.phase("next_token")
        bandwidth, compute = _decode_shares(benchmark)
        return {
            "first token": median_of(benchmark, "first_token"),
            "later token": median_of(benchmark, "output_token"),
            "p90 gap": gaps and SummaryRow(benchmark, gaps).figure("p90"),
            "prompt tokens/s": benchmark.metrics.get("prompt_tokens_per_second"),
            "tokens/s": benchmark.metrics.get("output_tokens_per_second"),
            "cache a token": benchmark.metrics.get("kv_bytes_per_token"),
            "bandwidth": bandwidth,
            "arithmetic": compute,
            "bound by": bound_by(benchmark),
            "items/s": None,  # tokens are the better measure
        }

    def case_remarks(self) -> list[str]:
        bound = bound_by(self.benchmark)
        return [_ADVICE[bound]] if bound else []
