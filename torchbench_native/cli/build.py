"""Compiles the native timer for the installed torch, unless that is done already."""

from __future__ import annotations

import argparse

from torchbench_native.cli.parser import Parser


def add_flags(parser: Parser) -> None:
    """It has none."""


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.measure.workers import Worker

    with Worker(None, None) as worker:
        print(f"The native timer is ready: {worker.survey(build=True)['extension']}")
    return 0
