"""`run --replicas`: several pinned copies of a model at once, as a server runs them."""

import math
import statistics
from collections.abc import Sequence

from torchbench_native import protocol
from torchbench_native.errors import UsageError
from torchbench_native.options import MOST_PROCESSES, RUN_SECONDS, StoppingOptions
from torchbench_native.processes import placement
from torchbench_native.processes.executors.choosing import refuse_live
from torchbench_native.processes.pool import WorkerPool
from torchbench_native.processes.sampler import Block
from torchbench_native.results.details.cases import Replica, Replication
from torchbench_native.results.model import Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.sampling.in_step import ROUNDS
from torchbench_native.sampling.turns import shares
from torchbench_native.spec import ModelSpec
from torchbench_native.stats import intervals, order, ratios
from torchbench_native.syntax.checks import whole
from torchbench_native.workflows.common.benchmarks import BenchmarkBuilder
from torchbench_native.workflows.replica_process import ReplicaJob, ReplicaSamples
from torchbench_native.workflows.run import warm_up_for

_STRAGGLING = 0.1


def _samples(blocks: Sequence[Block]) -> list[float]:
    return [ns for block in blocks for ns in block.columns["elapsed"]]


def _rate(blocks: Sequence[Block]) -> float:
    return 1e9 / statistics.fmean(_samples(blocks))


def replication(logs: Sequence[ReplicaSamples], cores: Sequence[list[int]]) -> Replication:
    """Returns mean throughput and scaling. Ratios are taken within each round, to cancel drift."""
    rates = [[_rate(blocks) for blocks in log.together] for log in logs]
    totals = [sum(round_) for round_ in zip(*rates, strict=True)]
    alone = {index: _rate(blocks) for log in logs for index, blocks in log.alone.items()}
    scaling = ratios.mean_ratio([math.log(total / alone[i]) for i, total in enumerate(totals)])
    replicas = []
    for index, (log, own) in enumerate(zip(logs, rates, strict=True)):
        behind = None
        if others := rates[:index] + rates[index + 1 :]:
            usual = map(order.median, zip(*others, strict=True))
            lags = [math.log(theirs / ours) for theirs, ours in zip(usual, own, strict=True)]
            lag = ratios.mean_ratio(lags, len(logs))
            if lag.value > 1 + _STRAGGLING and not intervals.tied(lag.interval, (1, 1)):
                behind = lag.value
        device = str(log.samples.opened.settings["device"])
        replicas.append(Replica(cores[index], device, statistics.fmean(own), behind))
    total, single = statistics.fmean(totals), statistics.fmean(alone.values())
    return Replication(replicas, total, single, scaling.value, scaling.interval)


def _result(builder: BenchmarkBuilder, logs: Sequence[ReplicaSamples], job: ReplicaJob) -> Result:
    instances = [each.samples for each in logs]
    benchmark = builder.benchmark(instances)
    lone = [
        Run(index, [], _samples(blocks), blocks[0].batch)
        for index, log in enumerate(logs)
        if (blocks := [block for each in log.alone.values() for block in each])
    ]
    benchmark.series.append(Series("forward_alone", "ns", lone))
    benchmark.settings["replicas"] = len(logs)
    benchmark.replication = replication(logs, job.cores)
    notices = builder.notices(instances, benchmark, paired=True)
    for index, replica in enumerate(benchmark.replication.replicas):
        if replica.straggles_by:
            message = (
                f"Replica {index} takes {replica.straggles_by:.2f}x as long as the other replicas."
            )
            notices.append(Notice("straggler", message, "See what else uses its cores or device."))
    return builder.result(instances, [benchmark], notices)


def replicas(
    spec: ModelSpec, options: StoppingOptions, count: int, pool: WorkerPool | None = None
) -> Result:
    refuse_live([spec], "A replica")
    whole(1, MOST_PROCESSES)("replicas", count)
    if options.processes is not None or options.iterations == 0:
        raise UsageError(
            "--replicas cannot be combined with --processes or --iter 0.", "Leave it out."
        )
    if options.precision != StoppingOptions.precision:
        cause = "--precision has no effect on replicas, which run a fixed number of rounds."
        raise UsageError(cause, "Use --max-time.")
    spec.require_runnable()
    cores, threads, notices = placement.for_replicas(count, spec.process.threads)
    spec = spec.changed(threads=threads)
    counts: Sequence[int | None] = [None] * ROUNDS
    if options.iterations is not None:
        counts = shares(options.iterations, ROUNDS, spec.work.inputs.turns)
    job = ReplicaJob(spec, cores, warm_up_for(options), counts, options.max_time or RUN_SECONDS)
    timeout = options.timeout and options.timeout + job.budget
    with (pool or WorkerPool(most_idle=0)).fork_server([spec], timeout) as server:
        builder, child = BenchmarkBuilder(spec), server.ready().spawn()
        child.start(spec)
        logs = child.asker(spec.name)(protocol.CallFunction(job))
    result = _result(builder, logs, job)
    result.notices += notices
    return result
