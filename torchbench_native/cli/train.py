"""Times a training step (data, forward, backward and optimiser), and breaks down its memory.

Under torchrun, it also reports communication overhead and scaling efficiency.
"""

import argparse

from torchbench_native.cli import timing
from torchbench_native.cli.parser import Parser


def add_flags(parser: Parser) -> None:
    timing.add_flags_of_workload(parser, "train")


def execute(flags: argparse.Namespace) -> int:
    return timing.execute_workload(flags)
