"""The training script with planted bottlenecks, as a command."""

import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("scripts") / "train.py"


def command(*flags: str) -> list[str]:
    return [sys.executable, str(SCRIPT), *flags]


def lines_marked(name: str) -> set[int]:
    numbered = enumerate(SCRIPT.read_text().splitlines(), start=1)
    return {number for number, line in numbered if name in line.partition("  # ")[2].split()}
