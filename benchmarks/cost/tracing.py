"""The `trace` command, summary included, beside a bare torch.profiler script."""

import sys
from pathlib import Path

from benchmarks.support.common import TOOL, report_paired, rounds, wall

BARE = """
import sys, torch
from benchmarks.support.models import eager_resnet18
model, x = eager_resnet18(), torch.randn(1, 3, 224, 224)
with torch.inference_mode(), torch.profiler.profile(
    schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1),
    on_trace_ready=torch.profiler.tensorboard_trace_handler(sys.argv[1]),
    record_shapes=True, profile_memory=True, with_stack=True,
) as profiler:
    for _ in range(5):
        model(x)
        profiler.step()
"""


def main(folder: Path) -> None:
    model = ("benchmarks.support.models:eager_resnet18", "--input", "1x3x224x224")
    took = rounds(
        5,
        ours=wall(*TOOL, "trace", *model, "--tb-log-dir", folder),
        **{"a bare script": wall(sys.executable, "-c", BARE, folder)},
    )
    report_paired("`trace` on ResNet-18", took, "a bare script", "s", 1.2)
