"""Counts a model's parameters, multiply-adds and activations, in total and by module or operator.

With --device meta, a model is built without memory for its weights.
"""

import argparse

from torchbench_native.cli import delivery, layer_flags, measuring
from torchbench_native.cli.parser import Parser


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    measuring.add_options(parser, "count")
    layer_flags.add(parser, timed=False)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.layers import count

    view = layer_flags.view(flags)
    with measuring.session(flags, holds=()) as (options, pool):
        result = count(measuring.spec_from(flags), options, pool)
    delivery.deliver(result, flags, view=view)
    return 0
