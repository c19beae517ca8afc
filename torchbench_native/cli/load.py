"""Times loading a model. A drop-in for PyTorch's load_benchmark_torch."""

import argparse

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.report.exports import observer_lines


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    parser.add_switch("--report-pep", "print a PyTorchObserver line per load (default: true)", True)
    parser.add_switch(
        "--cold",
        "time cold starts: a new process and an empty page cache for the file in each sample",
    )
    measuring.add_options(parser, "load")
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    def announce() -> None:
        if flags.format == "table":
            print(observer_lines.OPENING, flush=True)

    with measuring.session(flags) as (options, pool):
        pool.start_ahead(spec := measuring.spec_from(flags))
        # These are imported while the worker starts.
        from torchbench_native.workflows.cold_start import cold_start
        from torchbench_native.workflows.load import load

        result = (cold_start if flags.cold else load)(spec, options, pool, announce)
    samples = result.benchmarks[0].series[0].samples
    lines, closing = observer_lines.load_rows(samples), observer_lines.closing(samples)
    delivery.deliver(result, flags, lines, closing)
    return 0
