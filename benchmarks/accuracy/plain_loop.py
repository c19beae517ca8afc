"""Whether `run`'s processes are as fast as a plain script: the two alternate call by call.

Separate runs cannot answer this, because the machine's speed changes between them.
"""

import functools
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.support.common import ratio, report, rounds
from benchmarks.support.real_models import TRIALS, Case, build, cases
from torchbench_native.processes.executors.forked import Forked
from torchbench_native.processes.sampler import Sampler
from torchbench_native.spec import make_spec
from torchbench_native.syntax.inputs import parse_inputs

_ROUNDS, _CALLS_IN_A_TURN = 12, 3
_OPENMP_SPINS_SECONDS = 0.02


def serve(name: str, threads: int | None, folder: str) -> None:
    """The plain script. For each line that it reads, it prints the median of a few calls."""
    torch.set_num_threads(threads or torch.get_num_threads())
    model, x = build(name, folder), Case(name, threads, Path(folder)).input()
    with torch.inference_mode():
        for _ in sys.stdin:
            times = []
            for _ in range(_CALLS_IN_A_TURN):
                began = time.perf_counter_ns()
                model(x)
                times.append(time.perf_counter_ns() - began)
            print(statistics.median(times), flush=True)


def _theirs(script: subprocess.Popen[str]) -> float:
    print(file=script.stdin, flush=True)
    took = float(script.stdout.readline())
    time.sleep(_OPENMP_SPINS_SECONDS)
    return took


def _ours(sampler: Sampler) -> float:
    took = statistics.median(sampler.take(_CALLS_IN_A_TURN))
    time.sleep(_OPENMP_SPINS_SECONDS)
    return took


def _one_pair(case: Case, executor: Forked) -> float:
    code = f"import {__name__} as it; it.serve({case.name!r}, {case.threads}, {str(case.folder)!r})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as script:
        with executor.replicate() as (sampler,):
            ours, theirs = functools.partial(_ours, sampler), functools.partial(_theirs, script)
            rounds(2, ours=ours, theirs=theirs)
            took = rounds(_ROUNDS, ours=ours, theirs=theirs)
        script.send_signal(signal.SIGKILL)
    return ratio(took["ours"], took["theirs"])


def main(folder: Path) -> None:
    for case in cases(folder):
        inputs = parse_inputs([case.flags[0].partition("=")[2]])
        with Forked([make_spec(case.model, inputs=inputs, threads=case.threads)], 600) as executor:
            ratios = [_one_pair(case, executor) for _ in range(TRIALS)]
        told = f"{len(ratios)} pairs of processes, from {min(ratios):.3f} to {max(ratios):.3f}"
        report(f"{case}: a call", told, "a plain script's", statistics.median(ratios))
