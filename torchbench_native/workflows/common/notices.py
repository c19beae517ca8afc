"""Notices about the conditions of a measurement, and the shape of its samples."""

from statistics import fmean

from torchbench_native.results.contents import NOTABLE_WAIT, Environment
from torchbench_native.results.model import Benchmark
from torchbench_native.results.notices import Notice
from torchbench_native.sampling.warmup import TOO_SHORT
from torchbench_native.spec import ModelSpec
from torchbench_native.stats import patterns
from torchbench_native.text import duration, time_writer

_BUSY_SHARE = 0.2
_TAIL_RATIO = 1.2
# The kernel counts busy time in ticks of 10 ms, which is too coarse for shorter measurements.
_SHORTEST_FOR_BUSY_NS = 0.2e9


def about_the_machine(benchmark: Benchmark, machine: Environment, spec: ModelSpec) -> list[Notice]:
    notices, metrics, cores = [], benchmark.metrics, machine["cores"]
    threads = benchmark.settings.get("threads", 1)
    long_enough = metrics.get("sampled_ns", 0) >= _SHORTEST_FOR_BUSY_NS
    # Data loader workers and other ranks would be mistaken for unrelated work.
    is_alone = not benchmark.settings.get("workers") and "ranks" not in benchmark.settings
    if long_enough and is_alone and metrics["other_cores_busy"] > _BUSY_SHARE * cores:
        message = f"Other work used over {_BUSY_SHARE:.0%} of the cores during the measurement."
        advice = "Times are longer and noisier than on a quiet machine. Stop that work, or pin "
        advice += "this command to free cores with taskset."
        if spec.workload.calls_model and threads > 1:
            advice = f"The model's {threads} threads then wait for each other, which can make it "
            advice += "many times slower. Stop that work, or use --threads 1."
        notices.append(Notice("busy_machine", message, advice))
    allowed = min(cores, machine["cgroup_cpu_quota"] or cores)
    if spec.workload.calls_model and threads > max(allowed, 1):
        message = f"The model uses {threads} threads, but the CPU quota here is {allowed:g} cores."
        advice = f"The threads wait for each other. Try --threads {max(1, int(allowed))}."
        notices.append(Notice("too_many_threads", message, advice))
    return notices


def about_the_data(benchmark: Benchmark) -> list[Notice]:
    if (share := benchmark.metrics.get("data_share", 0)) < NOTABLE_WAIT:
        return []
    message = f"{benchmark.name} waits for data for {share:.0%} of each step."
    advice = "Give the data loader more workers, or reduce its work per example."
    return [Notice("waits_for_data", message, advice)]


def about_page_faults(benchmark: Benchmark) -> list[Notice]:
    """Returns a notice if malloc gave the processes notably different numbers of page faults."""
    counts = [fmean(each) for each in benchmark.metrics.get("page_faults", ()) if each]
    if not counts or not patterns.faults_differ(counts, fmean(benchmark.series[0].samples)):
        return []
    message = (
        f"{benchmark.name} took from {min(counts):,.0f} to {max(counts):,.0f} page faults per "
    )
    message += "call, by process, as malloc kept or released memory."
    advice = "MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_MMAP_MAX_=0 makes it keep all."
    return [Notice("allocator_state", message, advice)]


def lazy_load(spec: ModelSpec, detail: str, advice: str) -> Notice:
    message = f"{spec.name} is memory-mapped, so its weights are read on first use. {detail}"
    return Notice("lazy_load", message.strip(), advice)


def unsettled(benchmark: Benchmark) -> list[Notice]:
    """Reports an unsettled warm-up, unless steady samples afterwards show it was just noise."""
    runs = [run.samples for run in benchmark.series[0].runs]
    if any(len(each) >= patterns.FEWEST_FOR_DRIFT for each in runs) and not patterns.drift(runs):
        return []
    message = f"The time of {benchmark.name} never settled during the warm-up."
    advice = (
        "Allow more time with --max-time or --warmup, and check whether calls accumulate state."
    )
    return [Notice("unsettled", message, advice)]


def about_the_samples(benchmark: Benchmark, paired: bool) -> list[Notice]:
    """Returns notices about the distribution of the samples.

    Drift and bimodality are not reported for paired samples, because pairing cancels them.
    """
    name, series = benchmark.name, benchmark.series[0]
    if (summary := series.summary) is None:
        return []
    notices = []
    clock = benchmark.metrics["clock_ns"]
    if summary.p50 * series.runs[0].batch < TOO_SHORT * clock:
        message = f"Each sample of {name} includes up to {duration(clock)} of timer overhead."
        advice = "Calls are batched to hide it, unless --iter or --warmup 0 fixes their number "
        advice += "or their inputs must be renewed between calls."
        notices.append(Notice("near_clock_limit", message, advice))
    if missed := sum(shape["n"] == 0 for shape in benchmark.metrics.get("shapes", ())):
        message = f"{missed} of the shapes were never timed for {name}."
        notices.append(Notice("shapes_missed", message, "Raise --iter, or leave it out."))
    if paired:
        return notices
    if (shift := patterns.drift([run.samples for run in series.runs])) is not None:
        message = f"The time of {name} drifted by {shift - 1:+.0%} during the measurement."
        advice = "Another run may fall outside the confidence interval. To compare two models, use "
        advice += "`compare`, which cancels drift."
        notices.append(Notice("drift", message, advice))
    if "shapes" not in benchmark.metrics and (modes := patterns.two_modes(series.samples)):
        fast, slow, share = modes
        write = time_writer(fast)
        message = f"{name} has two speeds: about {write(fast)}, and {write(slow)} in {share:.0%} "
        message += "of the samples."
        advice = (
            "The median describes only one of them. Look for a cache, a data-dependent branch or "
        )
        notices.append(Notice("two_modes", message, advice + "a shared core."))
    return notices


def heavy_tail(baseline: Benchmark, candidate: Benchmark) -> tuple[Notice, Benchmark] | None:
    """Returns a notice if one side has many more slow calls, which a verdict on medians misses."""
    first, second = (patterns.tail_weight(each.series[0].samples) for each in (baseline, candidate))
    if first is None or second is None or max(first / second, second / first) < _TAIL_RATIO:
        return None
    heavier, weight = (baseline, first) if first > second else (candidate, second)
    message = f"{heavier.name} has occasional slow calls: its mean is {weight:.2f}x its median."
    advice = "The verdict is about typical calls, so it ignores the slow ones."
    return Notice("heavy_tail", message, advice), heavier


def same_code(baseline: Benchmark, candidate: Benchmark) -> list[Notice]:
    """Returns a notice if two revisions ran identical code and weights."""
    sides = [(e.metrics.get("code_sha256"), e.model.get("sha256")) for e in (baseline, candidate)]
    if sides[0][0] is None or sides[0] != sides[1]:
        return []
    message = f"No module that {candidate.name} imported differs from the baseline's."
    advice = "If you expected a difference, check the revision and what the model imports."
    return [Notice("same_code", message, advice)]
