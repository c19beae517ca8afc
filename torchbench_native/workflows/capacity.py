"""`capacity`: latency under random arrivals, and the highest rate within a latency bound."""

import itertools
from collections.abc import Callable
from statistics import fmean

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.options import CapacityOptions, StoppingOptions
from torchbench_native.processes import placement
from torchbench_native.processes.executors.serving import Server, Serving, SetUp, Traffic
from torchbench_native.processes.live_models import in_temporary_files
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.results.details.capacity import Capacity, Trial
from torchbench_native.results.model import Benchmark, Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.results.workloads import REQUEST
from torchbench_native.sampling.history import History, Replicate
from torchbench_native.sampling.loop import Hooks, sample
from torchbench_native.sampling.rules import highest_rate, rates
from torchbench_native.sampling.rules.interface import StoppingRule
from torchbench_native.sampling.warmup import WarmUp
from torchbench_native.spec import ModelSpec
from torchbench_native.stats import order, tails
from torchbench_native.syntax import quantities
from torchbench_native.syntax.quantities import Bound
from torchbench_native.text import counted, duration
from torchbench_native.workflows.common import notices as usual_notices
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder, keeping_partial, machine

_USUAL_PERCENTILE = 99
_WARM_UP_SECONDS = 2
_CLEARLY_SLOWER = 1.25
_STRAY_MISSES = 2  # one machine stall can cause this many, however few the requests


def _judged(traffic: Traffic, bound: Bound | None) -> Trial:
    responses, sizes = traffic.responses, traffic.served.batch
    mean_batch = len(sizes) / sum(1 / size for size in sizes) if sizes else 0
    trial = Trial(traffic.rate, len(responses), "served", traffic.busy, mean_batch)
    if traffic.is_overloaded:
        trial.outcome = "overloaded"
        return trial
    ascending, percentile = (
        order.ordered(responses),
        bound.percentile if bound else _USUAL_PERCENTILE,
    )
    trial.mean_ns, trial.median_ns = fmean(responses), order.percentile(ascending, 50)
    trial.tail_interval = tails.percentile_interval(responses, percentile)
    trial.tail_ns = order.percentile(ascending, percentile) if trial.tail_interval else None
    if bound:
        trial.misses = highest_rate.misses_in(traffic, bound)
        if highest_rate.holds(traffic, bound):
            trial.outcome = "holds"
        elif highest_rate.was_lucky(traffic, bound):
            trial.outcome, trial.replayed_misses = "unproven", traffic.replayed_misses(bound.ns)
        elif trial.misses > max(_STRAY_MISSES, len(responses) * (1 - percentile / 100)):
            trial.outcome = "misses"
        else:
            trial.outcome = "unproven"
            trial.more_requests = max(
                1, tails.requests_needed(trial.misses, percentile) - len(responses)
            )
    return trial


def _headline(trials: list[Trial], searched: bool) -> int | None:
    """Returns the index of the trial to report: the highest rate that meets the bound.

    If none does, it is the unproven trial that needs the fewest extra requests. Failing that, it is
    the lowest rate of a search, or the highest of the given rates.
    """
    places = [index for index, each in enumerate(trials) if each.outcome != "overloaded"]
    if held := [index for index in places if trials[index].outcome == "holds"]:
        return max(held, key=lambda index: trials[index].rate)
    if unproven := [index for index in places if trials[index].more_requests]:
        return min(unproven, key=lambda index: trials[index].more_requests or 0)
    return (min if searched else max)(places, key=lambda index: trials[index].rate, default=None)


def _benchmark(
    builder: BenchmarkBuilder, server: Server, bound: Bound | None, searched: bool
) -> tuple[Benchmark, list[Notice]]:
    set_up, first = server.set_up, server.replicas[:1]
    benchmark = builder.without_samples(first)
    benchmark.metrics = first[0].findings.metrics if first[0].findings else {}
    notices, trials = builder.notices(first, benchmark), [_judged(e, bound) for e in server.trials]
    percentile, ns = bound or (_USUAL_PERCENTILE, None)
    sizes = len(set_up.cores), set_up.max_batch, set_up.max_wait_ns
    found = Capacity(*sizes, server.saturation, percentile, trials, _headline(trials, searched), ns)
    benchmark.capacity, benchmark.settings["replicas"] = found, found.replicas
    benchmark.series = [Series(REQUEST.headline, "ns", [Run(0)])]
    if found.headline is not None:
        traffic = server.trials[found.headline]
        waits = [whole - call for whole, call in zip(traffic.responses, traffic.calls, strict=True)]
        phases = {REQUEST.headline: traffic.responses, "queueing": waits, "call": traffic.calls}
        benchmark.series = [
            Series(phase, "ns", [Run(0, [], [*ns])]) for phase, ns in phases.items()
        ]
        benchmark.settings["rate"] = traffic.rate
    if bound:
        held = [each.rate for each in trials if each.outcome == "holds"]
        benchmark.metrics["max_rate"], found.searched = max(held, default=None), searched
        found.too_slow = not held and highest_rate.is_too_slow(server, bound)
    call_ns = server.queue.call_ns
    if call_ns[-1] > _CLEARLY_SLOWER * len(call_ns) * call_ns[0]:
        message = (
            f"A batch of {len(call_ns)} takes longer than the same requests served one by one."
        )
        advice = (
            "Batching lowers this model's capacity. Note that texts are padded to the longest in "
            "their batch."
        )
        notices.append(Notice("slow_batches", message, advice))
    usages = [usage for each in server.trials for usage in each.usage]
    wall_ns = sum(each.wall_ns for each in usages) / found.replicas
    others_ns = sum(each.others_cpu_ns for each in usages)
    if not usages:  # its only trial was cut short
        return benchmark, notices
    benchmark.metrics |= {"sampled_ns": wall_ns, "other_cores_busy": max(0, others_ns / wall_ns)}
    return benchmark, notices + usual_notices.about_the_machine(benchmark, machine(), set_up.spec)


def _set_ups(spec: ModelSpec, asked: CapacityOptions) -> tuple[list[SetUp], list[Notice]]:
    counts: list[int | None] = [*asked.replicas] or [None]
    ways = [*itertools.product(counts, asked.max_batch or [1])]
    set_ups, notices, wait = [], [], int(quantities.nanoseconds(asked.max_wait or "0s"))
    for count, size in ways:
        cores, threads = [sorted(system.usable_cpus())], spec.process.threads
        words = (
            [f"batches of up to {size}" if size > 1 else "no batching"]
            if asked.max_batch[1:]
            else []
        )
        if count is not None:
            cores, threads, shared = placement.for_replicas(count, threads)
            notices += shared
            words.insert(0, f"{counted(count, 'replica')} of {counted(threads, 'thread')}")
        name = ", ".join(words) if ways[1:] else spec.name
        own = spec.changed(name=name, threads=threads, workload=REQUEST)
        set_ups.append(SetUp(own, cores, size, wait if size > 1 else 0))
    return set_ups, notices


def _check(options: StoppingOptions, asked: CapacityOptions, bound: Bound | None) -> None:
    wait = quantities.nanoseconds(asked.max_wait or "0s")
    if wait and max(asked.max_batch, default=1) == 1:
        raise UsageError(
            "--max-wait is the time to wait for a batch to fill, so it needs batching.",
            "Add --max-batch.",
        )
    if bound and wait >= bound.ns:
        raise UsageError("--max-wait alone would use up the bound of --within.", "Shorten it.")
    if options.iterations is not None and bound and not asked.rate:
        raise UsageError(
            "--iter does not apply to a search, which chooses how many requests to send.",
            "Use --max-time, or --rate.",
        )
    if options.iterations is not None and not 0 < options.iterations <= rates.MOST_REQUESTS:
        advice = f"Give a number from 1 to {rates.MOST_REQUESTS:,}."
        raise UsageError(f"--iter is {options.iterations:,}.", advice)
    for rate in asked.rate:
        if rates.requests_at(rate, options, bound) < 1:
            cause = f"At {rate:g} requests per second, no request would arrive in the time allowed."
            raise UsageError(cause, "Raise --rate, or give --iter or --max-time.")


def _progress_line(server: Server, bound: Bound | None) -> str:
    trial = _judged(server.trials[-1], bound)
    median = f", median {duration(trial.median_ns, 3)}" if trial.median_ns else ""
    misses = "" if trial.misses is None else f", {trial.misses:,} over the bound"
    sent = f"{counted(trial.requests, 'request')} at {trial.rate:g}/s"
    return f"{server.set_up.spec.name}: {sent}{median or ', overloaded'}{misses}"


def capacity(
    spec: ModelSpec,
    options: StoppingOptions,
    asked: CapacityOptions,
    pool: WorkerPool | None = None,
    tell: Callable[[str], None] = lambda _line: None,
) -> Result:
    if spec.source.is_live:
        with in_temporary_files([spec]) as (saved,):
            return capacity(saved, options, asked, pool, tell)
    spec.require_runnable()
    bound = quantities.bound(asked.within) if asked.within else None
    _check(options, asked, bound)
    (set_ups, notices), searches = _set_ups(spec, asked), bound is not None and not asked.rate

    def after_trial(server: Server) -> None:
        if len(asked.rate) * len(set_ups) != 1:
            tell(_progress_line(server, bound))

    def warm_up(_replicate: Replicate) -> None:
        for server in executor.servers:
            tell(f"{server.set_up.spec.name}: warming up")
            for replica in server.replicas:
                WarmUp(options.warmup, _WARM_UP_SECONDS).run(replica, executor.seconds)
            server.prepare()

    def result() -> Result:
        tried = [pair for pair in zip(builders, executor.servers, strict=False) if pair[1].trials]
        parts = [_benchmark(builder, server, bound, searches) for builder, server in tried]
        for benchmark, _ in parts:
            benchmark.settings["original"] = spec.name
        found = notices + [notice for _, own in parts for notice in own]
        instances = [each.replicas[0] for each in executor.servers]
        return builders[0].result(instances, [benchmark for benchmark, _ in parts], found)

    rule: StoppingRule = rates.GivenRates(asked.rate, options, bound, after_trial)
    if bound and searches:
        rule = highest_rate.HighestRate(bound, options.max_time, after_trial)
    with Serving(set_ups, options.timeout, pool or WorkerPool(most_idle=0)) as executor:
        builders = [BenchmarkBuilder(each.spec) for each in set_ups]
        with keeping_partial(result):
            sample(History(executor), rule, WarmUp(0), options.progress, Hooks(warm_up))
    return result()
