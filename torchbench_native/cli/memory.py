"""Predicts the peak memory of a forward pass, a training step or a generation.

Real runs confirm the prediction if they fit in memory. The model may be too
large for this machine, and --device may name a GPU that it does not have.
"""

import argparse
import functools

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.options import MemoryOptions


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    measuring.add_options(parser, "memory")
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.workflows.memory.predicting import predict_memory

    asked = measuring.options_from(flags, MemoryOptions)
    with measuring.session(flags, holds=()) as (options, pool):
        describe = functools.partial(measuring.described_by, flags)
        result = predict_memory(describe, asked, options, pool, delivery.tell)
    delivery.deliver(result, flags)
    return 0
