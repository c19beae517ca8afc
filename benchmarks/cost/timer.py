"""What the timer itself adds, beside loops written in Python."""

import statistics
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch.jit._script import script
from torch.utils.benchmark import Timer

from benchmarks.support.common import report_paired, rounds
from torchbench_native import benchmark

CALLS = 20_000
LOOP, TIMER = "a perf_counter_ns loop", "torch.utils.benchmark"


def python_loop(function: Callable[[], object]) -> float:
    clock, samples = time.perf_counter_ns, []
    for _ in range(CALLS):
        start = clock()
        function()
        samples.append(clock() - start)
    return statistics.median(samples)


def nothing() -> None:
    pass


def main(folder: Path) -> None:
    read = rounds(
        31,  # two of these last only milliseconds, and meet different spells of the machine
        ours=lambda: benchmark(nothing).summary.p50,
        single=lambda: benchmark(nothing, iterations=CALLS).summary.p50,
        timeit=lambda: min(timeit.repeat(nothing, number=CALLS)) / CALLS * 1e9,
        **{LOOP: lambda: python_loop(nothing)},
    )
    report_paired("an empty callable", read, LOOP, "ns", 0.6)
    report_paired("the same", read, "timeit", "ns")
    report_paired("the same, unbatched", read | {"ours": read["single"]}, LOOP, "ns", 0.6)

    identity, x = script(torch.nn.Identity()), torch.ones(1)
    timer = Timer("model(x)", globals={"model": identity, "x": x})

    def through_python() -> float:
        with torch.inference_mode():
            return timer.blocked_autorange(min_run_time=0.3).median * 1e9

    read = rounds(9, ours=lambda: benchmark(identity, x).summary.p50, **{TIMER: through_python})
    report_paired("an identity TorchScript call", read, TIMER, "ns", 0.2)
