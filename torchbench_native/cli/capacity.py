"""Times requests that arrive at random, and finds the highest rate that meets a latency bound.

With neither --rate nor --within, it tries four rates, up to near saturation.
"""

import argparse

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.options import CapacityOptions


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    measuring.add_options(parser, "capacity")
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.capacity import capacity

    with measuring.session(flags) as (options, pool):
        asked = measuring.options_from(flags, CapacityOptions)
        result = capacity(measuring.spec_from(flags), options, asked, pool, delivery.tell)
    delivery.deliver(result, flags)
    return 0
