"""Shows where a model's time, arithmetic and memory go, layer by layer."""

import argparse

from torchbench_native.cli import delivery, layer_flags, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.options import PROFILE_SECONDS


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    measuring.add_options(parser, "profile", budget=PROFILE_SECONDS)
    measuring.add_phase(parser, "forward|generate|train")
    layer_flags.add(parser, timed=True)
    parser.add_switch(
        "--limits",
        "measure this machine's peak compute and bandwidth, and how close each layer gets",
    )
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.layers import profile, workload_that_calls

    view = layer_flags.view(flags)
    with measuring.session(flags, holds={"samples", "profile"}) as (options, pool):
        spec = measuring.spec_from(flags, workload=workload_that_calls(flags.phase, "profiled"))
        result = profile([spec], options, pool, flags.limits)
    delivery.deliver(result, flags, view=view)
    return 0
