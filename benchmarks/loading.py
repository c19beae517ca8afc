"""Our load median, beside a bare C++ loop and torch.jit.load timed from Python."""

import functools
import statistics
import sys
from pathlib import Path

from benchmarks import models
from benchmarks.common import Word, output_of, quartiles, ratio, report, rounds, tool_json
from torchbench_native._native import recipe

LOADS, ROUNDS = "40", 11
FROM_PYTHON = """
import ctypes, sys, time, torch
from torch.jit._serialization import load
libc = ctypes.CDLL(None)
if sys.argv[3] == "keep":
    libc.mallopt(-4, 0), libc.mallopt(-1, -1)
for _ in range(int(sys.argv[2])):
    if sys.argv[3] == "trim":
        libc.malloc_trim(0)
    start = time.perf_counter_ns()
    model = load(sys.argv[1])
    print(time.perf_counter_ns() - start)
    del model
"""


def compile_bare_loop(program: Path) -> None:
    paths = recipe.describe()
    includes = [f"-I{folder}" for folder in paths["includes"].split(";")]
    linking = [
        f"-L{paths['libraries']}",
        f"-Wl,-rpath,{paths['libraries']}",
        "-ltorch_cpu",
        "-lc10",
    ]
    source = Path(__file__).with_name("bare_load.cpp")
    output_of("c++", "-std=c++20", "-O2", *includes, source, "-o", program, *linking)


def printed_median(*command: Word) -> float:
    return statistics.median(map(int, output_of(*command).split()))


def our_median(model: Path, allocator: str) -> float:
    document = tool_json("load", model, "--iter", LOADS, "--allocator", allocator)
    return float(document["benchmarks"][0]["series"][0]["summary"]["p50"])


def main(folder: Path) -> None:
    model = models.resnet18(folder)
    compile_bare_loop(folder / "bare")
    for allocator in ("default", "trim", "keep"):
        words = (model, LOADS, allocator)
        read = rounds(
            ROUNDS,
            ours=functools.partial(our_median, model, allocator),
            bare=functools.partial(printed_median, folder / "bare", *words),
            python=functools.partial(printed_median, sys.executable, "-c", FROM_PYTHON, *words),
        )
        for peer, target in (("bare", "within 3%"), ("python", "below 1")):
            share = ratio(read["ours"], read[peer])
            ours, theirs = (statistics.median(read[side]) / 1e6 for side in ("ours", peer))
            measured = f"{ours:.1f} ms against {theirs:.1f} ms, {share:.3f}"
            measured += f" ({quartiles(read['ours'], read[peer])})"
            met = abs(share - 1) <= 0.03 if peer == "bare" else share < 1
            report(f"ResNet-18 load, allocator {allocator}, against {peer}", measured, target, met)
