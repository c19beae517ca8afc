"""python -m benchmarks [NAME...]: each figure beside its target. Run nothing else meanwhile."""

import importlib
import sys
import tempfile
from pathlib import Path

NAMES = (
    "timer",
    "loading",
    "startup",
    "parsing",
    "building",
    "verdicts",
    "coverage",
    "cold",
    "memory",
    "damage",
    "layers",
    "reports",
    "tracing",
)
NEEDING_TORCHVISION = ("profiling",)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*NAMES, *NEEDING_TORCHVISION}:
        sys.exit(f"No benchmark is named {unknown.pop()}. Use any of: {' '.join(NAMES)}")
    build = Path(__file__).resolve().parent.parent / "build"  # on a disk, unlike some /tmp
    build.mkdir(exist_ok=True)
    for name in sys.argv[1:] or NAMES:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=build) as folder:
            importlib.import_module(f"benchmarks.{name}").main(Path(folder))
