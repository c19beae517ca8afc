from __future__ import annotations

from pathlib import Path

import torch
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = (
            _convolution(inputs, outputs, 3, stride),
            _convolution(outputs, outputs, 3, 1),
        )
        self.body = nn.Sequential(first, nn.ReLU(), second)
        self.skip = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.body(x) + self.skip(x)).relu()


def eager_resnet18() -> nn.Module:
    """The published architecture, with random weights."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    model = nn.Sequential(
        *(_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *map(_Residual, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)),
    ).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_689_512
    return model


def resnet18(folder: Path) -> Path:
    trace(eager_resnet18(), torch.zeros(1, 3, 224, 224)).save(folder / "resnet18.pt")
    return folder / "resnet18.pt"


class _Steps(nn.Module):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.weight = nn.Parameter(torch.eye(8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.steps):
            x = torch.mm(x, self.weight)
        return x


def steps(folder: Path, count: int) -> Path:
    """Equal steps of about 1 us, so 103 against 100 is a slowdown that is known to be 3%."""
    script(_Steps(count)).save(folder / f"steps{count}.pt")
    return folder / f"steps{count}.pt"
