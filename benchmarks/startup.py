"""How long whole commands take."""

import statistics
import sys
from pathlib import Path

from benchmarks import models
from benchmarks.common import TOOL, report, rounds, wall

LOG = Path(__file__).parent.parent / "tests/data/observer-logs/load.log"


def main(folder: Path) -> None:
    took = rounds(
        11,
        demo=wall(*TOOL, "load", "--demo"),
        torch=wall(sys.executable, "-c", "import torch"),
        help=wall(*TOOL, "load", "--help"),
        parse=wall(*TOOL, "parse", LOG),
    )
    extra = statistics.median(a - b for a, b in zip(took["demo"], took["torch"], strict=True))
    demo, torch = (statistics.median(took[name]) for name in ("demo", "torch"))
    measured = f"{demo:.2f} s against {torch:.2f} s for import torch, {extra:+.2f} s"
    report("load --demo", measured, "+0.5 s", extra <= 0.5)
    for name in ("help", "parse"):
        seconds = statistics.median(took[name])
        report(name, f"{seconds:.2f} s", "0.3 s", seconds <= 0.3)
    longest = max(rounds(5, run=wall(*TOOL, "run", models.resnet18(folder)))["run"])
    report("run on ResNet-18, the longest of 5", f"{longest:.1f} s", "10 s", longest <= 10)
