"""Checks that this machine can build and run the timer, and says what is wrong."""

import argparse
import platform
import sys

from torchbench_native import system
from torchbench_native._native import loader, toolchain
from torchbench_native.cli.parser import Parser
from torchbench_native.errors import BenchmarkError
from torchbench_native.report.document import Document, Paragraph, Table
from torchbench_native.report.renderers import terminal
from torchbench_native.text import duration


def add_flags(parser: Parser) -> None:
    parser.add_argument(
        "--device", help="also time a kernel of known duration on this device, as in cuda"
    )


def _time_a_kernel(device: str, facts: dict[str, str]) -> tuple[list[str], list[str]]:
    """Times a kernel of known duration, adds to `facts`, and returns (problems, other findings)."""
    from torchbench_native.report.views.benchmarks.devices import conditions
    from torchbench_native.workflows.device_check import ALLOWED_ERROR, KNOWN_NS, check_device

    try:
        check = check_device(device)
    except BenchmarkError as error:
        return [str(error)], []
    (benchmark,) = check.result.benchmarks
    facts["device"] = benchmark.settings.get("device_name") or device
    facts["a known kernel"] = duration(KNOWN_NS)
    for name, took in check.times.items():
        facts[f"  {name}"] = f"{duration(took)} ({took / KNOWN_NS - 1:+.2%})" if took else "none"
    about_it = (each for each in check.result.notices if each.code.startswith("gpu_"))
    findings = [*conditions(benchmark), *(f"{each.message} {each.advice}" for each in about_it)]
    if not check.wrong:
        return [], [*findings, f"Times on {device} are accurate to within {ALLOWED_ERROR:.0%}."]
    problem = f"On {device}, these timings of the kernel are off by more than {ALLOWED_ERROR:.0%}: "
    problem += f"{', '.join(check.wrong)}. If nothing else is running there, please report it."
    return [problem], findings


def execute(flags: argparse.Namespace) -> int:
    from torchbench_native.processes.worker import Worker
    from torchbench_native.protocol import Survey
    from torchbench_native.workflows.common import benchmarks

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
        facts["extension"] = "not compiled yet; it is compiled on first use, or by `build`"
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
    findings: list[str] = []
    if flags.device and not problems:
        problems, findings = _time_a_kernel(flags.device, facts)
    findings += [f"problem: {each}" for each in problems] or ["No problems found."]
    table = Table([], [*facts.items()], detail=False)
    print(terminal.render(Document([table, *map(Paragraph, findings)])), end="")
    return 2 if problems else 0
