"""python -m benchmarks.gpu_check [DEVICE]: all that can be proved on a GPU, in one report.

It needs only torch: what else is missing comes from the wheels that `--gather` fetched earlier.
Every step runs whatever became of the one before. With `cpu`, it is a rehearsal.
"""

import contextlib
import importlib.metadata
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHEELS, WORK, REPORT = ROOT / "wheels", ROOT / "build/gpu-check", ROOT / "build/gpu-check.md"
DEVICE_VARIABLE = "TORCHBENCH_CHECK_DEVICE"
# Ours, besides those that torch itself needs; then the tests'.
NEEDS = [
    "cloudpickle",
    "msgspec",
    "ninja",
    "numpy",
    "platformdirs",
    "pybind11",
    "rich",
    "shtab",
    "xlsxwriter",
]
NEEDS += ["nvidia-ml-py", "hypothesis", "pip", "pytest", "pytest-xdist", "safetensors"]
NEEDS += ["transformers"]
MOST_WHEEL_BYTES = 60e6
ALL_SECONDS, _GRACE_SECONDS = 570, 8
LINES_KEPT = 400


@dataclass
class Step:
    """One command of the check."""

    name: str
    words: list[str]  # for Python
    reserved_seconds: int  # which no step before it may use


def gather(python_version: str) -> None:
    shutil.rmtree(WHEELS, ignore_errors=True)
    tags = (f"--platform=manylinux{each}_x86_64" for each in ("_2_28", "_2_27", "_2_17", "2014"))
    target = ["--only-binary=:all:", f"--python-version={python_version}", *tags]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-qd", WHEELS, *target, *NEEDS], check=True
    )
    size = sum(each.stat().st_size for each in WHEELS.iterdir())
    print(f"{WHEELS} has {size / 1e6:.1f} MB of wheels, for Python {python_version}.")
    if size > MOST_WHEEL_BYTES:
        sys.exit(f"That is over {MOST_WHEEL_BYTES / 1e6:g} MB.")


def _is_installed(wheel: Path) -> bool:
    try:
        return bool(importlib.metadata.version(wheel.name.partition("-")[0]))
    except importlib.metadata.PackageNotFoundError:
        return False


def _installing() -> list[Step]:
    """Into a folder of its own. The machine's own packages, its NumPy above all, stay in use."""
    missing = [str(each) for each in sorted(WHEELS.glob("*.whl")) if not _is_installed(each)]
    pip = next(([f"{each}/pip"] for each in WHEELS.glob("pip-*.whl")), ["-m", "pip"])
    flags = ["install", "-q", "--no-index", "--no-deps", "--upgrade", f"--target={WORK}/site"]
    return [Step("install what is missing", [*pip, *flags, *missing], 0)] if missing else []


def _steps(device: str) -> list[Step]:
    tool, tests = ["-m", "torchbench_native"], ["-m", "pytest", "-v", "-rfEs", "--tb=short"]
    commands = "tests/gpu/test_commands.py"
    at_once = str(min(6, len(os.sched_getaffinity(0))))
    return [
        *_installing(),
        Step("build", [*tool, "build"], 0),
        Step("doctor", [*tool, "doctor", "--device", device], 20),
        # These have upper bounds on times, so nothing may share the device with them.
        Step("timing and layers", [*tests, "tests/gpu", "--ignore", commands], 70),
        Step("every command", [*tests, commands, "-n", at_once, "--dist", "worksteal"], 110),
        Step("benchmarks", ["-m", "benchmarks", "gpu"], 110),
        Step("real models", ["-m", "benchmarks", "gpu_models"], 130),
    ]


def _environment(device: str) -> dict[str, str]:
    def ahead(name: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))

    ours = {"PYTHONPATH": ahead("PYTHONPATH", ROOT, WORK / "site"), "PYTHONUNBUFFERED": "1"}
    ours |= {"PATH": ahead("PATH", WORK / "site/bin"), DEVICE_VARIABLE: device}
    ours |= {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}
    return {"TORCHBENCH_NATIVE_CACHE": str(WORK / "cache"), **os.environ, **ours}


def _run(step: Step, device: str, seconds: float) -> tuple[str, str]:
    """Runs a step, and returns its outcome and its output."""
    with (WORK / "log").open("w+", errors="replace") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(
            [sys.executable, *step.words],
            cwd=ROOT,
            env=_environment(device),
            start_new_session=True,
            **streams,
        )
        try:
            status = process.wait(max(1, seconds))
            outcome = f"**failed** with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            outcome = "**ran out of time**"
            process.send_signal(signal.SIGINT)  # so that pytest tells of its failures so far
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        printed = log.read()
    if outcome == "passed" and "**missed**" in printed:
        outcome = "**missed a target**"
    if counts := re.findall(r"^=+ (\d+ \w+.*) in [\d.]+s", printed, re.MULTILINE):
        outcome += f" ({counts[-1]})"
    return outcome, printed


def check(device: str) -> bool:
    WORK.mkdir(parents=True, exist_ok=True)
    torch = importlib.metadata.version("torch")
    title = f"# The check on {device}: torch {torch}, Python {platform.python_version()}\n"
    if device == "cpu":
        title += "\nThis is a rehearsal, which proves nothing about a GPU.\n"
    table, logs = [title, "| step | outcome | seconds |", "|---|---|---|"], []
    deadline, steps = time.monotonic() + ALL_SECONDS, _steps(device)
    for place, step in enumerate(steps, start=1):
        began, reserved = time.monotonic(), sum(each.reserved_seconds for each in steps[place:])
        outcome, printed = _run(step, device, deadline - began - reserved)
        table.append(f"| {step.name} | {outcome} | {time.monotonic() - began:.0f} |")
        lines = [
            each
            for each in printed.splitlines()
            if not re.search(r"PASSED|::.*SKIPPED|SKIPPED.*::|be rehearsed", each)
        ]
        logs += [f"\n## {step.name}\n", "````text", *filter(None, lines[-LINES_KEPT:]), "````"]
        REPORT.write_text("\n".join([*table, *logs, ""]))  # each time, in case it is stopped
        print(table[-1], flush=True)
    print(f"The report is {REPORT}")
    return not any("**" in row for row in table)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--gather", version]:
            gather(version)
        case [] | ["cuda"] | ["cpu"] as words:
            sys.exit(not check(words[0] if words else "cuda"))
        case _:
            sys.exit("Give cuda, cpu, or --gather and a version of Python.")
