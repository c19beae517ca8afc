"""Several pinned copies of a model at once, as a server runs them."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Sequence

from torchbench_native.errors import UsageError
from torchbench_native.measure import placement
from torchbench_native.measure.plan import MOST_PROCESSES, RUN_SECONDS, USUAL_PRECISION, Plan
from torchbench_native.measure.pool import WorkerPool
from torchbench_native.measure.sampler import Block, ReplicaLog, Sampler
from torchbench_native.measure.trial import Trial, once_each
from torchbench_native.models.spec import ModelSpec, whole_number
from torchbench_native.results.cases import Replica, Replication
from torchbench_native.results.model import Result, Run, Series
from torchbench_native.results.notices import Notice
from torchbench_native.stats.ratios import paired_ratio
from torchbench_native.text import counted

_STRAGGLING = 0.1


def _samples(blocks: Sequence[Block]) -> list[float]:
    return [ns for block in blocks for ns in block.columns["elapsed"]]


def _rate(blocks: Sequence[Block]) -> float:
    return 1e9 / statistics.fmean(_samples(blocks))


def replication(logs: Sequence[ReplicaLog], cores: Sequence[list[int]]) -> Replication:
    """Means over the rounds. Each round's ratio to its own lone copy cancels drift."""
    rates = [[_rate(blocks) for blocks in log.together] for log in logs]
    totals = [sum(round_) for round_ in zip(*rates, strict=True)]
    alone = {index: _rate(blocks) for log in logs for index, blocks in log.alone.items()}
    scaling = paired_ratio([math.log(total / alone[i]) for i, total in enumerate(totals)])
    replicas = []
    for index, (log, own) in enumerate(zip(logs, rates, strict=True)):
        behind = None
        if others := rates[:index] + rates[index + 1 :]:
            usual = map(statistics.median, zip(*others, strict=True))
            lags = [math.log(theirs / ours) for theirs, ours in zip(usual, own, strict=True)]
            lag = paired_ratio(lags, len(logs))
            behind = (
                lag.value if lag.verdict(0) == "slower" and lag.value > 1 + _STRAGGLING else None
            )
        device = log.opened.settings["device"]
        replicas.append(Replica(cores[index], device, statistics.fmean(own), behind))
    total, single = statistics.fmean(totals), statistics.fmean(alone.values())
    return Replication(replicas, total, single, scaling.value, scaling.interval)


def _result(trial: Trial, logs: Sequence[ReplicaLog], cores: Sequence[list[int]]) -> Result:
    for log in logs:
        blocks = [*log.warmup, *(block for blocks in log.together for block in blocks)]
        trial.join(Sampler.finished(log.opened, blocks))
        trial.findings.append(log.findings)
        trial.settled.append(log.settled)
    benchmark = trial.benchmark()
    lone = [
        Run(index, [], _samples(blocks), blocks[0].batch)
        for index, log in enumerate(logs)
        if (blocks := [block for each in log.alone.values() for block in each])
    ]
    benchmark.series.append(Series("forward_alone", "ns", lone))
    benchmark.settings["replicas"] = len(logs)
    benchmark.kind = "replicas"
    benchmark.replication = replication(logs, cores)
    notices = trial.notices(benchmark, paired=True)
    for index, replica in enumerate(benchmark.replication.replicas):
        if replica.straggles_by:
            message = f"Replica {index} takes {replica.straggles_by:.2f}x the others' time."
            notices.append(Notice("straggler", message, "See what else uses its cores or device."))
    return Result([benchmark], trial.environment(), once_each(notices))


def measure_replicas(spec: ModelSpec, plan: Plan, count: int, pool: WorkerPool) -> Result:
    whole_number("replicas", count, 1, MOST_PROCESSES)
    if plan.processes is not None or plan.iterations == 0:
        raise UsageError("--replicas goes with neither --processes nor --iter 0.", "Leave it out.")
    if plan.precision != USUAL_PRECISION:
        raise UsageError(
            "Replicas run a fixed number of rounds, whatever --precision is.", "Use --max-time."
        )
    spec.require_runnable()
    physical = placement.physical_cores()
    cores, notices = placement.share_cores([physical] * count, "replica")
    if (spec.threads or 1) > (fewest := min(map(len, cores))):
        raise UsageError(
            f"Each replica has {counted(fewest, 'core')}, too few for {spec.threads} threads.",
            "Lower --threads or --replicas.",
        )
    threads = spec.threads or min(len({physical[cpu] for cpu in own}) for own in cores)
    spec = dataclasses.replace(spec, threads=threads)
    timeout = plan.timeout and plan.timeout + (plan.max_time or RUN_SECONDS)
    with pool.lend([spec], timeout) as loan:
        trial = Trial(spec, "forward")
        child = loan.ready().spawn()
        child.start()
        quiet = Plan(plan.iterations, plan.warmup, max_time=plan.max_time)
        logs = child.host(spec.name).replicas(spec, quiet, cores)
    result = _result(trial, logs, cores)
    result.notices += notices
    return result
