"""Times loading a model. A drop-in for PyTorch's load_benchmark_torch."""

from __future__ import annotations

import argparse

from torchbench_native.cli import delivery
from torchbench_native.cli import flags as shared
from torchbench_native.cli.parser import Parser
from torchbench_native.measure.plan import DEFAULT_LOADS
from torchbench_native.models.quantities import integer
from torchbench_native.report.exports import observer_lines


def add_flags(parser: Parser) -> None:
    shared.add_one_model(parser)
    parser.add_argument(
        "--iter",
        type=integer,
        default=DEFAULT_LOADS,
        metavar="N",
        help="loads (default: %(default)s)",
    )
    parser.add_switch("--report-pep", "print a PyTorchObserver line per load (default: true)", True)
    parser.add_switch("--cold", "a new process and an uncached file for each sample")
    shared.add_allocator(parser)
    shared.add_opening(parser)
    shared.add_batch_size(parser)
    shared.add_calling(parser, "--dtype", "--compile")
    shared.add_timeout(parser)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.measure.pool import WorkerPool

    plain = flags.format == "table"

    def announce() -> None:
        if plain:
            print(observer_lines.OPENING, flush=True)

    delivery.check_files(flags)
    with delivery.partial_results(flags), delivery.progress_bar() as progress:
        plan = shared.plan_from(flags, progress)
        spec = shared.spec_from(shared.the_model(flags), flags)
        with WorkerPool() as pool:
            pool.start_ahead(spec)
            from torchbench_native.measure import jobs

            result = jobs.load(spec, plan, flags.cold, announce, pool)
    samples = result.benchmarks[0].series[0].samples
    delivery.deliver(
        result, flags, observer_lines.load_rows(samples), observer_lines.closing(samples)
    )
    return 0
