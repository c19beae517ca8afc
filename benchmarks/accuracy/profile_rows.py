"""Checks that a profile puts known delays and memory in the right rows, and how it scales."""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import nn

from benchmarks.support.common import output_of, report
from torchbench_native import profile

DELAY_NS = 2e6
SCALING = """
import sys, time, torch
from torchbench_native import count, profile
from torchbench_native.system import status_bytes
def chain(modules):
    blocks = ([torch.nn.Linear(8, 8) for _ in range(9)] for _ in range(modules // 10))
    return torch.nn.Sequential(*(torch.nn.Sequential(*block) for block in blocks))
def work(model):
    count(model, "1x8"), profile(model, "1x8", iterations=10, warmup=2)
work(chain(10))
model, before = chain(int(sys.argv[1])), status_bytes("VmRSS")
start = time.perf_counter()
work(model)
print(time.perf_counter() - start, status_bytes("VmHWM") - before)
"""


class Delay(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        end = time.perf_counter_ns() + DELAY_NS
        while time.perf_counter_ns() < end:
            pass
        return x


def peak_by_torch_profiler(model: nn.Module, x: torch.Tensor) -> int:
    with torch.no_grad(), torch.profiler.profile(profile_memory=True) as trace:
        model(x)
    events = (e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]")
    held = peak = 0
    for event in sorted(events, key=lambda each: each.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def main(_folder: Path) -> None:
    model = nn.Sequential(nn.Linear(512, 512), nn.Sequential(nn.ReLU(), Delay()), nn.Linear(512, 8))
    read = profile(model, "256x512").layers(path="1.1")[0].self_ns / DELAY_NS
    report(
        "a planted delay, in its row",
        f"{2 * read:.3f} ms",
        "2 ms",
        read,
        "0.95 to 1.05",
        abs(read - 1) <= 0.05,
    )

    # The widest moment holds the second layer's input and output: 16 x (300 + 700) floats.
    model = nn.Sequential(nn.Linear(100, 300), nn.Linear(300, 700), nn.Linear(700, 10))
    x, expected = torch.ones(16, 100), 4 * 16 * (300 + 700)
    peak = profile(model, x, iterations=4).layers()[0].peak_bytes
    with contextlib.redirect_stderr(None):
        theirs = peak_by_torch_profiler(model, x)
    others = f"by formula: {expected:,}; torch.profiler: {theirs:,}"
    report("peak memory", f"{peak:,} bytes", others, peak / expected, "exact", peak == expected)

    per_module = {}
    for modules in (1000, 5000):
        runs = [output_of(sys.executable, "-c", SCALING, str(modules)).split() for _ in range(2)]
        per_module[modules] = [
            statistics.median(float(r[i]) for r in runs) / modules for i in (0, 1)
        ]
    for index, (name, scale, unit) in enumerate((("time", 1e3, "ms"), ("memory", 1e-3, "kB"))):
        few, many = (scale * each[index] for each in per_module.values())
        figure, fewer = f"{name} for each of 5,000 modules", f"of 1,000: {few:.2f} {unit}"
        report(
            figure, f"{many:.2f} {unit}", fewer, many / few, "linear, to 25%", many <= 1.25 * few
        )
