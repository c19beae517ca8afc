"""Three real models for the commands, each with a slowdown of a known size.

TRIALS=2 and CASES=resnet18@1,minilm@default in the environment make a benchmark of them shorter.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.jit._serialization import load
from torch.jit._trace import trace

from benchmarks.support import models

TRIALS = int(os.environ.get("TRIALS", 20))
_INPUTS = {"resnet18": "1x3x224x224", "mobilenet": "1x3x224x224", "minilm": "1x128:int64:0..30521"}


class Slowed(nn.Module):
    """After each call it spins for a share of what the call took, so the true ratio is known."""

    def __init__(self, model: nn.Module, share: float) -> None:
        super().__init__()
        self.model, self.share = model, share

    def forward(self, x: torch.Tensor) -> Any:
        began = time.perf_counter()
        output = self.model(x)
        end = began + (time.perf_counter() - began) * (1 + self.share)
        while time.perf_counter() < end:
            pass
        return output


def build(name: str, folder: str, share: float = 0) -> nn.Module:
    if name == "mobilenet":
        return Slowed(load(Path(folder, "mobilenet.pt")), share).eval()
    return Slowed(models.eager_resnet18() if name == "resnet18" else models.minilm(), share).eval()


@dataclass(frozen=True)
class Case:
    """A model at one thread count; None is the default."""

    name: str
    threads: int | None
    folder: Path

    def __str__(self) -> str:
        return f"{self.name}@{self.threads or 'default'}"

    @property
    def flags(self) -> list[str]:
        """Returns only the facts that identify the model."""
        flags = [f"--arg=name={self.name}", f"--arg=folder={self.folder}"]
        flags.append(f"--input={_INPUTS[self.name]}")
        return [*flags, f"--threads={self.threads}"] if self.threads else flags

    def input(self) -> torch.Tensor:
        if self.name == "minilm":
            return torch.randint(30522, (1, 128))
        return torch.rand(1, 3, 224, 224)


FACTORY = f"{__name__}:build"


def cases(folder: Path) -> list[Case]:
    trace(models.eager_mobilenet_v3_small(), torch.zeros(1, 3, 224, 224)).save(
        folder / "mobilenet.pt"
    )
    models.minilm()  # downloads it, so that no trial waits for the network
    os.environ["HF_HUB_OFFLINE"] = "1"
    every = [Case(name, threads, folder) for name in _INPUTS for threads in (1, None)]
    wanted = os.environ.get("CASES")
    return [each for each in every if not wanted or str(each) in wanted.split(",")]
