"""How long whole commands take."""

import statistics
import sys
from pathlib import Path

from benchmarks.support.common import ROOT, TOOL, report, rounds, wall

LOG = ROOT / "tests/data/observer-logs/load.log"


def main(_folder: Path) -> None:
    took = rounds(
        7,
        demo=wall(*TOOL, "load", "--demo"),
        torch=wall(sys.executable, "-c", "import torch"),
        python=wall(sys.executable, "-c", "pass"),
        help=wall(*TOOL, "load", "--help"),
        parse=wall(*TOOL, "parse", LOG),
    )
    extra = statistics.median(a - b for a, b in zip(took["demo"], took["torch"], strict=True))
    demo, torch = (statistics.median(took[name]) for name in ("demo", "torch"))
    bare = f"import torch: {torch:.2f} s"
    report("`load --demo`", f"{extra:+.2f} s", bare, demo / torch, "at most +0.5 s", extra <= 0.5)
    python = statistics.median(took["python"])
    for name in ("help", "parse"):
        seconds, bare = statistics.median(took[name]), f"an empty Python: {python:.3f} s"
        report(f"`{name}`", f"{seconds:.2f} s", bare, seconds / python, "0.3 s", seconds <= 0.3)
