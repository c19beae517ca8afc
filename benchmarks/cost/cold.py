"""Checks that a cold start's phases add up, and times it beside a hand-written script."""

import sys
from pathlib import Path

from benchmarks.support import models
from benchmarks.support.common import output_of, report, report_paired, rounds, seconds_of
from torchbench_native import benchmark_load, system
from torchbench_native.results.workloads import COLD_PHASES

SAMPLES, ROUNDS = 3, 4
SCRIPT = """
import sys, time, torch
from torch.jit._serialization import load
model, x = load(sys.argv[1]), torch.randn(1, 3, 224, 224)
with torch.inference_mode():
    model(x), model(x)
    end = time.monotonic() + 0.2
    for _ in range(10):
        model(x)
        if time.monotonic() > end:
            break
"""


def main(folder: Path) -> None:
    model, gaps = models.resnet18(folder), []

    def ours() -> None:
        measured = benchmark_load(model, SAMPLES, cold=True).benchmarks[0]
        assert measured.metrics["still_cached"] == [0] * SAMPLES
        phases = {series.phase: series.samples for series in measured.series}
        for index, outside in enumerate(phases["wall"]):
            total = sum(phases[name][index] for name in COLD_PHASES if name in phases)
            gaps.append(abs(total / outside - 1))

    def by_hand() -> None:
        for _ in range(SAMPLES):
            system.evict(str(model))
            output_of(sys.executable, "-c", SCRIPT, model)

    sides = {"ours": ours, "a script": by_hand}
    took = rounds(ROUNDS, **{k: lambda v=v: seconds_of(v) / SAMPLES for k, v in sides.items()})
    figure = f"the phases' gap to wall time, the worst of {len(gaps)}"
    report(figure, f"{max(gaps):.1%}", "", None, "5%", max(gaps) <= 0.05)
    report_paired("a cold sample", took, "a script", "s", 1.15)
