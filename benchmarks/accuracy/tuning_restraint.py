"""`tune` on a model that is already tuned, where any recommendation is a false alarm."""

import ctypes
from pathlib import Path

import torch
from torch import nn

from benchmarks.support.common import TRIALS, report_rate, tool_json


def build() -> nn.Module:
    """One compiled matrix product, with malloc keeping its memory."""
    ctypes.CDLL(None).mallopt(-1, -1)
    ctypes.CDLL(None).mallopt(-4, 0)
    return torch.compile(nn.Linear(1024, 1024, bias=False))


def main(_folder: Path) -> None:
    words = f"{__name__}:build", "--input=256x1024"
    quiet = [not tool_json("tune", *words)["tuning"]["code"] for _ in range(TRIALS)]
    report_rate("nothing is recommended for a tuned model", quiet, at_least=(19, 20))
