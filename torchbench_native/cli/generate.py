"""Measures a language model's time to first token and decode speed, and says what limits them.

MODEL is a transformers model, or a function that yields tokens.
"""

import argparse

from torchbench_native.cli import timing
from torchbench_native.cli.parser import Parser


def add_flags(parser: Parser) -> None:
    timing.add_flags_of_workload(parser, "generate")


def execute(flags: argparse.Namespace) -> int:
    return timing.execute_workload(flags)
