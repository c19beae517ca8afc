"""Tries the known speed-ups on a model or a script, proves the best, and prints its lines."""

import argparse

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.options import TUNE_SECONDS, TuneOptions


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    measuring.add_options(parser, "tune", budget=TUNE_SECONDS)
    measuring.add_phase(parser, "forward|generate|train")
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.layers import workload_that_calls
    from torchbench_native.workflows.tune.running import tune

    with measuring.session(flags) as (options, _):
        spec = measuring.spec_from(flags, workload=workload_that_calls(flags.phase, "tuned"))
        result = tune(spec, options, measuring.options_from(flags, TuneOptions), delivery.tell)
    delivery.deliver(result, flags)
    return 0
