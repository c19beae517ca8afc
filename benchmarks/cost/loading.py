"""Our load median, beside a bare C++ loop and torch.jit.load timed from Python.

The processes take turns: whole runs, one after another, differ by far more than 3%.
"""

import contextlib
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.support import models
from benchmarks.support.common import Word, output_of, ratio, report, rounds
from torchbench_native._native import recipe
from torchbench_native.processes.executors.fresh import Fresh
from torchbench_native.processes.worker import Worker
from torchbench_native.results.workloads import LOAD
from torchbench_native.spec import make_spec

LOADS_A_TURN, ROUNDS, PROCESSES = 3, 6, 6
Turn = Callable[[], float]
PEERS = {
    "bare": "a bare C++ loop",
    "threaded": "that loop, after starting a thread",
    "python": "torch.jit.load",
}
FROM_PYTHON = """
import ctypes, sys, time, torch
from torch.jit._serialization import load
libc = ctypes.CDLL(None)
if sys.argv[2] == "keep":
    libc.mallopt(-4, 0), libc.mallopt(-1, -1)
for line in sys.stdin:
    for _ in range(int(line)):
        if sys.argv[2] == "trim":
            libc.malloc_trim(0)
        start = time.perf_counter_ns()
        model = load(sys.argv[1])
        print(time.perf_counter_ns() - start, end=" ")
        del model
    print(flush=True)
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


@contextlib.contextmanager
def peer(*command: Word) -> Iterator[Turn]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def turn() -> float:
            print(LOADS_A_TURN, file=process.stdin, flush=True)
            return statistics.median(map(int, process.stdout.readline().split()))

        yield turn


@contextlib.contextmanager
def ours(model: Path, allocator: str) -> Iterator[Turn]:
    """The process and the sampler that the `load` command uses."""
    spec = make_spec(model, allocator=allocator, workload=LOAD)
    with Worker(None, None) as worker, Fresh(spec, worker).replicate() as (sampler,):
        yield lambda: statistics.median(sampler.take(LOADS_A_TURN))


def replicate(model: Path, bare_loop: Path, allocator: str) -> dict[str, list[float]]:
    with (
        ours(model, allocator) as mine,
        peer(bare_loop, model, allocator) as bare,
        peer(bare_loop, model, allocator, "threaded") as threaded,
        peer(sys.executable, "-c", FROM_PYTHON, model, allocator) as python,
    ):
        sides = {"ours": mine, "bare": bare, "threaded": threaded, "python": python}
        rounds(1, **sides)
        return rounds(ROUNDS, **sides)


def main(folder: Path) -> None:
    model = models.resnet18(folder)
    compile_bare_loop(folder / "bare")
    for allocator in ("default", "trim", "keep"):
        reads = [replicate(model, folder / "bare", allocator) for _ in range(PROCESSES)]
        pooled = {side: [ns for read in reads for ns in read[side]] for side in reads[0]}
        for other, name in PEERS.items():
            share = ratio(pooled["ours"], pooled[other])
            each = [ratio(read["ours"], read[other]) for read in reads]
            mine, theirs = (statistics.median(pooled[side]) / 1e6 for side in ("ours", other))
            peer_time = f"{name}: {theirs:.1f} ms; by process, {min(each):.2f} to {max(each):.2f}"
            target = {
                "bare": ("0.97 to 1.03", abs(share - 1) <= 0.03),
                "python": ("below 1", share < 1),
            }.get(other, ())
            report(f"ResNet-18, allocator {allocator}", f"{mine:.1f} ms", peer_time, share, *target)
