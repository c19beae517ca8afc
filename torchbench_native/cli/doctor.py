"""Checks that this machine can build and run the timer, and says what is wrong."""

import argparse
import platform
import sys

from torchbench_native import system
from torchbench_native._native import loader, toolchain
from torchbench_native.errors import BenchmarkError
from torchbench_native.report.document import Document, Paragraph, Table
from torchbench_native.report.renderers import terminal


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.processes.worker import Worker
    from torchbench_native.protocol import Survey
    from torchbench_native.workflows import benchmarks

    system.require_linux()
    facts = {"python": f"{platform.python_version()} at {sys.executable}"}
    problems = []
    try:
        with Worker(None, None) as worker:
            facts |= worker.ask(Survey(build=False), "Importing torch")
    except BenchmarkError as error:
        problems.append(str(error))
    cache = loader.cache_folder()
    if "extension" not in facts:
        facts["extension"] = "not compiled yet; the first use or `build` does that"
        problems += toolchain.problems()
        try:
            cache = loader.writable_cache()
        except BenchmarkError as error:
            problems.append(str(error))
    machine = benchmarks.machine()
    cpu = f"{machine['cpu']}, {machine['cores']} cores"
    if quota := machine["cgroup_cpu_quota"]:
        cpu += f", quota {quota:g}"
    facts |= {
        "compiler": toolchain.compiler() or "none",
        "cache": str(cache),
        "cpu": cpu,
        "load": f"{machine['load_average'][0]:.2f} over the last minute",
    }
    findings = [f"problem: {each}" for each in problems] or ["No problems found."]
    table = Table([], [*facts.items()], detail=False)
    print(terminal.render(Document([table, *map(Paragraph, findings)])), end="")
    return 2 if problems else 0
