from __future__ import annotations

import math
from pathlib import Path

import torch
from torch import nn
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


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        width, stride = outputs // 4, 2 if outputs == 2 * inputs else 1
        self.body = nn.Sequential(
            *(_convolution(inputs, width, 1, 1), nn.ReLU()),
            *(_convolution(width, width, 3, stride), nn.ReLU()),
            _convolution(width, outputs, 1, 1),
        )
        self.skip = nn.Identity() if inputs == outputs else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.body(x) + self.skip(x)).relu()


def eager_resnet50() -> nn.Module:
    """The published architecture, with random weights."""
    widths = [64, *[256] * 3, *[512] * 4, *[1024] * 6, *[2048] * 3]
    model = nn.Sequential(
        *(_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *map(_Bottleneck, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000)),
    ).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == 25_557_032
    return model


def resnet18(folder: Path) -> Path:
    trace(eager_resnet18(), torch.zeros(1, 3, 224, 224)).save(folder / "resnet18.pt")
    return folder / "resnet18.pt"


def _unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _SqueezeExcite(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        squeezed = 8 * math.ceil(width / 32)
        self.gate = nn.Sequential(
            *(nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, squeezed, 1), nn.ReLU()),
            *(nn.Conv2d(squeezed, width, 1), nn.Hardsigmoid()),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.gate(x)


class _InvertedResidual(nn.Module):
    def __init__(
        self, inputs: int, size: int, width: int, outputs: int, excites: bool, stride: int
    ) -> None:
        super().__init__()
        activation = nn.Hardswish if width >= 96 else nn.ReLU
        layers = [] if width == inputs else [_unit(inputs, width, 1), activation(inplace=True)]
        layers += [_unit(width, width, size, stride, groups=width), activation(inplace=True)]
        layers += [_SqueezeExcite(width)] if excites else []
        self.body = nn.Sequential(*layers, _unit(width, outputs, 1))
        self.adds = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x) if self.adds else self.body(x)


def eager_mobilenet_v3_small() -> nn.Module:
    """The published architecture (Howard et al. 2019, table 2), with random weights."""
    blocks = [
        *[(16, 3, 16, 16, True, 2), (16, 3, 72, 24, False, 2), (24, 3, 88, 24, False, 1)],
        *[(24, 5, 96, 40, True, 2), (40, 5, 240, 40, True, 1), (40, 5, 240, 40, True, 1)],
        *[(40, 5, 120, 48, True, 1), (48, 5, 144, 48, True, 1), (48, 5, 288, 96, True, 2)],
        *[(96, 5, 576, 96, True, 1), (96, 5, 576, 96, True, 1)],
    ]
    model = nn.Sequential(
        *(_unit(3, 16, 3, 2), nn.Hardswish(inplace=True)),
        *(_InvertedResidual(*block) for block in blocks),
        *(_unit(96, 576, 1), nn.Hardswish(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Linear(576, 1024), nn.Hardswish(inplace=True), nn.Linear(1024, 1000)),
    ).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == 2_542_856
    return model


def minilm() -> nn.Module:
    """all-MiniLM-L6-v2, with its published weights."""
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()


def pretrained_resnet18() -> nn.Module:
    """ResNet-18 with the weights of timm's resnet18.a1_in1k, built without torchvision."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    saved = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    theirs = {"0.0": "conv1", "0.1": "bn1", "13": "fc"}
    parts = {"body.0.0": "conv1", "body.0.1": "bn1", "body.2.0": "conv2", "body.2.1": "bn2"}
    parts |= {"skip.0": "downsample.0", "skip.1": "downsample.1"}
    for block in range(8):
        for ours, name in parts.items():
            theirs[f"{block + 3}.{ours}"] = f"layer{block // 2 + 1}.{block % 2}.{name}"
    model = eager_resnet18()
    keys = (key.rpartition(".") for key in model.state_dict())
    model.load_state_dict({f"{a}.{b}": saved[f"{theirs[a]}.{b}"] for a, _, b in keys})
    return model
