"""Counts a model's parameters, multiply-adds and activations, in all and by module or operator.

With --device meta, a model is built without memory for its weights.
"""

import argparse

from torchbench_native.cli import delivery, layer_flags
from torchbench_native.cli.flags import add_one_model, add_options, spec_from
from torchbench_native.cli.measuring import measuring
from torchbench_native.cli.parser import Parser


def add_flags(parser: Parser) -> None:
    add_one_model(parser)
    add_options(parser, "count")
    layer_flags.add(parser, timed=False)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.layers import count

    view = layer_flags.view(flags)
    with measuring(flags, holds=()) as (options, pool):
        result = count(spec_from(flags), options, pool)
    delivery.deliver(result, flags, view=view)
    return 0
