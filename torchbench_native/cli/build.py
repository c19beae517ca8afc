"""Compiles the native timer for the installed torch, unless it is already compiled."""

import argparse


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.processes.worker import Worker
    from torchbench_native.protocol import Survey

    with Worker(None, None) as worker:
        facts = worker.ask(Survey(build=True), "Importing torch")
    print(f"The native timer is ready: {facts['extension']}")
    return 0
