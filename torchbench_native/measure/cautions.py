"""Notices about the conditions of a measurement, and the shape of its samples."""

from __future__ import annotations

from typing import Any

from torchbench_native.measure.warmup import TOO_SHORT
from torchbench_native.results.model import Benchmark
from torchbench_native.results.notices import Notice
from torchbench_native.stats import patterns
from torchbench_native.text import duration, time_writer

_BUSY_SHARE = 0.2
_TAIL_RATIO = 1.2
# The kernel counts busy time in ticks of 10 ms, which say little about a shorter span.
_SHORTEST_FOR_BUSY_NS = 0.2e9


def about_the_machine(benchmark: Benchmark, machine: dict[str, Any]) -> list[Notice]:
    notices, metrics, cores = [], benchmark.metrics, machine["cores"]
    if (
        metrics.get("sampled_ns", 0) >= _SHORTEST_FOR_BUSY_NS
        and metrics["other_cores_busy"] > _BUSY_SHARE * cores
    ):
        notices.append(
            Notice(
                "busy_machine",
                f"Other work used over {_BUSY_SHARE:.0%} of the cores during the measurement.",
                "Times are longer and noisier than on a quiet machine. Stop that work, or pin "
                "this command to free cores with taskset.",
            )
        )
    allowed = min(cores, machine["cgroup_cpu_quota"] or cores)
    threads = benchmark.settings.get("threads", 1)
    if benchmark.series[0].phase == "forward" and threads > max(allowed, 1):
        notices.append(
            Notice(
                "too_many_threads",
                f"torch uses {threads} threads, and the CPU quota here is {allowed:g} cores.",
                f"They wait for each other. Try --threads {max(1, int(allowed))}.",
            )
        )
    return notices


def unsettled(benchmark: Benchmark) -> Notice:
    return Notice(
        "unsettled",
        f"The time of {benchmark.name} never settled during the warm-up.",
        "Give it longer with --max-time or --warmup, and check whether calls build up state.",
    )


def about_the_samples(benchmark: Benchmark, paired: bool) -> list[Notice]:
    """Pairing cancels drift and modes that the machine causes, so those then go unreported."""
    name, series = benchmark.name, benchmark.series[0]
    if (summary := series.summary) is None:
        return []
    notices = []
    clock = benchmark.metrics["clock_ns"]
    if summary.p50 * series.runs[0].batch < TOO_SHORT * clock:
        notices.append(
            Notice(
                "near_clock_limit",
                f"Each sample of {name} includes up to {duration(clock)} of reading the clock.",
                "Calls are batched to hide that, unless --iter or --warmup 0 fixes their number "
                "or their inputs must be renewed in between.",
            )
        )
    if missed := sum(shape["n"] == 0 for shape in benchmark.metrics.get("shapes", ())):
        message = f"{missed} of the shapes were never timed for {name}."
        notices.append(Notice("shapes_missed", message, "Raise --iter, or leave it out."))
    if paired:
        return notices
    if (shift := patterns.drift([run.samples for run in series.runs])) is not None:
        notices.append(
            Notice(
                "drift",
                f"The time of {name} drifted by {shift - 1:+.0%} during the measurement.",
                "Another run may fall outside the interval. To tell two models apart, use "
                "`compare`, which cancels drift.",
            )
        )
    if "shapes" not in benchmark.metrics and (modes := patterns.two_modes(series.samples)):
        fast, slow, share = modes
        write = time_writer(fast)
        notices.append(
            Notice(
                "two_modes",
                f"{name} has two speeds: about {write(fast)}, and {write(slow)} in "
                f"{share:.0%} of the samples.",
                "The median describes only one. Look for a cache, a data-dependent branch or "
                "a shared core.",
            )
        )
    return notices


def about_the_tails(baseline: Benchmark, candidate: Benchmark) -> list[Notice]:
    """A verdict is about typical calls, and cannot see a cost that one call in ten pays."""
    first, second = (patterns.tail_weight(each.series[0].samples) for each in (baseline, candidate))
    if first is None or second is None or max(first / second, second / first) < _TAIL_RATIO:
        return []
    heavier, weight = (baseline, first) if first > second else (candidate, second)
    message = f"{heavier.name} has occasional slow calls: its mean is {weight:.2f}x its median."
    return [Notice("heavy_tail", message, "The verdict is on typical calls, and leaves those out.")]
