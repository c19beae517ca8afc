"""Times a language model's first token and each later one, and says what limits them.

MODEL is a model of transformers, or a function that yields tokens.
"""

import argparse

from torchbench_native.cli import timing
from torchbench_native.cli.parser import Parser


def add_flags(parser: Parser) -> None:
    timing.add_flags_of_workload(parser, "generate")


def execute(flags: argparse.Namespace) -> int:
    return timing.execute_workload(flags)
