"""Counts a model's parameters, multiply-adds and activations, in all and by module or operator.

With --device meta, a model is built without memory for its weights.
"""

from __future__ import annotations

import argparse

from torchbench_native.cli import delivery, layer_flags
from torchbench_native.cli import flags as shared
from torchbench_native.cli.parser import Parser
from torchbench_native.measure.plan import Plan


def add_flags(parser: Parser) -> None:
    shared.add_one_model(parser)
    shared.add_opening(parser)
    shared.add_batch_size(parser)
    shared.add_calling(parser, "--dtype", "--train")
    layer_flags.add(parser, timed=False)
    shared.add_timeout(parser)
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.measure import jobs

    view = layer_flags.view(flags)
    delivery.check_files(flags, holds=set())
    spec = shared.spec_from(shared.the_model(flags), flags)
    delivery.deliver(jobs.count(spec, Plan(timeout=flags.timeout), here=False), flags, view=view)
    return 0
