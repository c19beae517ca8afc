"""Shared code of `run`, `generate` and `train`: measures one model, a sweep or replicas."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.options import RUN_SECONDS, StoppingOptions
from torchbench_native.processes import ranks
from torchbench_native.results.workloads import WORKLOADS, Workload
from torchbench_native.syntax.inputs import Inputs
from torchbench_native.syntax.quantities import integer, nanoseconds
from torchbench_native.text import inert

if TYPE_CHECKING:
    from torchbench_native.processes.pool import WorkerPool
    from torchbench_native.results.model import Result


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--latency-budget",
        type=nanoseconds,
        metavar="TIME",
        help="pick a sweep's best case within this latency, as in 20ms",
    )
    add("--replicas", type=integer, metavar="N", help="run this many pinned copies at once")
    delivery.add_flags(parser)


def add_flags_of_workload(parser: Parser, phase: str) -> None:
    """Adds the flags of the command that is named after `phase`."""
    measuring.add_one_model(parser)
    measuring.add_options(parser, phase, budget=RUN_SECONDS)
    add_flags(parser)
    parser.set_defaults(phase=phase, report_pep=False)


def _workload(flags: argparse.Namespace) -> Workload:
    return next(each for each in WORKLOADS if each.name == flags.phase)


def _is_among_ranks(flags: argparse.Namespace) -> bool:
    return ranks.take_samples_together(_workload(flags))


def delivers(flags: argparse.Namespace) -> bool:
    return ranks.leads() or not _is_among_ranks(flags)


def measure(
    flags: argparse.Namespace,
    options: StoppingOptions,
    pool: WorkerPool,
    inputs: Inputs | None = None,
) -> Result:
    """`inputs` replace those of --input."""
    from torchbench_native.processes.downloads import Downloads

    choices = measuring.choices_from(flags)
    sweeps = len(choices) > 1 or flags.latency_budget is not None
    if sum((sweeps, flags.replicas is not None, flags.report_pep or flags.print_output)) > 1:
        cause = "A sweep, --replicas, and --report-pep or --print-output cannot be combined."
        raise UsageError(cause, "Keep one of them.")
    if _is_among_ranks(flags) and (sweeps or flags.replicas is not None):
        cause = "Under torchrun, the ranks train one model together."
        raise UsageError(cause, "Give one batch size, length and thread count, and no --replicas.")
    downloads, points = Downloads(), []
    for labels, own in choices:
        at_the_point = argparse.Namespace(**vars(flags) | own)
        given = {"inputs": inputs} if inputs else {}
        fetched = downloads.for_spec(
            measuring.described_by(at_the_point, None, workload=_workload(flags), **given)
        )
        points.append((labels, delivery.check_model(flags, fetched)))
    if sweeps:
        from torchbench_native.workflows.suite.sweep import run_sweep

        return run_sweep(points, options, pool, flags.latency_budget, delivery.tell)
    ((_, spec),) = points
    if not _is_among_ranks(flags):  # a rank measures in its own process
        pool.start_torch_ahead(spec)
    from torchbench_native.workflows import replicas, run

    if flags.replicas is not None:
        return replicas.replicas(spec, options, flags.replicas, pool)
    return run.run(spec, options, pool)


def print_output(flags: argparse.Namespace, result: Result) -> None:
    if flags.format == "table" and (output := result.benchmarks[0].metrics.get("output")):
        print(*map(inert, output.splitlines()), sep="\n")


def execute_workload(flags: argparse.Namespace) -> int:
    with measuring.session(flags) as (options, pool):
        result = measure(flags, options, pool)
    if not delivers(flags):
        return 0
    print_output(flags, result)
    delivery.deliver(result, flags)
    return delivery.exit_status(result)
