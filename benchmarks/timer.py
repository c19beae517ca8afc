"""What the timer itself adds, beside loops written in Python."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.jit._script import script
from torch.utils.benchmark import Timer

from benchmarks.common import ratio, report, rounds
from torchbench_native import benchmark

CALLS = 20_000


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
        9,
        batched=lambda: benchmark(nothing).summary.p50,
        single=lambda: benchmark(nothing, iterations=CALLS).summary.p50,
        loop=lambda: python_loop(nothing),
    )
    for way in ("batched", "single"):
        share = ratio(read[way], read["loop"])
        ours, theirs = statistics.median(read[way]), statistics.median(read["loop"])
        measured = f"{ours:.0f} ns against {theirs:.0f} ns in a perf_counter_ns loop, {share:.2f}"
        report(f"empty callable, {way}", measured, "0.6", share <= 0.6)

    identity, x = script(torch.nn.Identity()), torch.ones(1)
    timer = Timer("model(x)", globals={"model": identity, "x": x})

    def through_python() -> float:
        with torch.inference_mode():
            return timer.blocked_autorange(min_run_time=0.3).median * 1e9

    read = rounds(9, ours=lambda: benchmark(identity, x).summary.p50, python=through_python)
    share = ratio(read["ours"], read["python"])
    ours, theirs = map(statistics.median, read.values())
    measured = f"{ours:.0f} ns against {theirs:.0f} ns by torch.utils.benchmark, {share:.3f}"
    report("identity TorchScript forward", measured, "0.2", share <= 0.2)
