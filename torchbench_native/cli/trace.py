"""Writes a torch.profiler trace for Perfetto or TensorBoard, and summarises it.

For an mmengine config: trace CONFIG CHECKPOINT --batch-size N --tb_log_dir DIR
"""

import argparse
import os

from torchbench_native.cli import delivery, measuring
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError
from torchbench_native.options import SourceOptions, TraceOptions


def add_flags(parser: Parser) -> None:
    measuring.add_one_model(parser)
    parser.add_argument("weights", nargs="?", metavar="CHECKPOINT", help="the same as --checkpoint")
    measuring.add_options(parser, "trace")
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.sources.factory import Factory
    from torchbench_native.workflows.trace import trace

    if flags.weights and flags.checkpoint:
        raise UsageError("Two checkpoints were named.", "Leave --checkpoint out.")
    data = Factory.recognise(flags.data, SourceOptions())
    if flags.data and not data and not os.path.exists(os.path.expanduser(flags.data)):
        cause = f"--data {flags.data!r} cannot be read."
        raise UsageError(cause, "Write file.py:NAME or module:NAME, or name a file of examples.")
    own = {"checkpoint": flags.checkpoint or flags.weights, "data": None if data else flags.data}
    tracing = measuring.options_from(flags, TraceOptions, data=data)
    with measuring.session(flags, holds={"samples", "profile"}) as (options, pool):
        spec = measuring.spec_from(flags, None, **own)
        result = trace(spec, tracing, options, pool)
    delivery.deliver(result, flags)
    return 0
