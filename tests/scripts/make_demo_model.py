"""Writes the sample model that `--demo` uses: python tests/scripts/make_demo_model.py

Run it with the oldest supported torch, since every newer one reads that file too. The debug
records are left out, because they hold paths of the machine that made the file.
"""

import io
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.jit._trace import trace


def stage(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]


def main():
    torch.manual_seed(0)
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)]
    model = nn.Sequential(*stage(3, 16), *stage(16, 32), *head).eval()
    target = Path(__file__).resolve().parents[2] / "torchbench_native/samples/demo.pt"
    saved = zipfile.ZipFile(io.BytesIO(trace(model, torch.zeros(1, 3, 32, 32)).save_to_buffer()))
    with zipfile.ZipFile(target, "w") as archive:
        for entry in saved.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                archive.writestr(zipfile.ZipInfo(entry.filename), saved.read(entry))


if __name__ == "__main__":
    main()
