"""Reads PyTorchObserver lines from logs, and gives each key's statistics. It needs no torch."""

import argparse
import sys

from torchbench_native.cli import delivery
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import UsageError

_STANDARD_INPUT = 0


def add_flags(parser: Parser) -> None:
    parser.add_argument("logs", nargs="*", metavar="LOG", help="a file, or - for standard input")
    delivery.add_flags(parser)


def execute(flags: argparse.Namespace) -> int:
    from pathlib import Path

    from torchbench_native.results.logs.parsing import parse_logs

    if not flags.logs and sys.stdin.isatty():
        raise UsageError("No log was named.", "Name a file, or pipe a log in.")
    piped = [_STANDARD_INPUT] if "-" in flags.logs or not flags.logs else []
    delivery.check_files(flags, [*flags.logs, *piped])
    logs = (sys.stdin.buffer if log == "-" else Path(log) for log in flags.logs or ["-"])
    delivery.deliver(parse_logs(logs), flags)
    return 0
