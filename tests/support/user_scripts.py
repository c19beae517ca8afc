"""Scripts as people write them, with sleeps of known length in place of work."""

import sys
import textwrap
from pathlib import Path

# Milliseconds per step. A sleep may overrun on a busy machine, but it never ends early.
DATA_MS, FORWARD_MS, BACKWARD_MS, OPTIMIZER_MS, OTHER_MS = 8, 12, 16, 6, 4
QUICK = ("--iter", 6, "--warmup", 0, "--processes", 1)
PARTS = f"""
import os, sys, time
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __init__(self, count=100_000, ms={DATA_MS} / 4):
        self.count, self.ms = count, ms
    def __len__(self):
        return self.count
    def __getitem__(self, index):
        time.sleep(self.ms / 1000)  # in the data set
        return torch.full((4,), index % 7.0)

class Slow(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        time.sleep({FORWARD_MS} / 1000)
        return x.clone()
    @staticmethod
    def backward(context, gradient):
        time.sleep({BACKWARD_MS} / 1000)
        return gradient

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 2)
    def forward(self, x):
        return Slow.apply(self.linear(x))

class Optimizer(torch.optim.SGD):
    def step(self, closure=None):
        time.sleep({OPTIMIZER_MS} / 1000)
        return super().step(closure)
"""
TRAINING = f"""
model = Net()
optimizer = Optimizer(model.parameters(), 0.001)
size, workers = map(int, sys.argv[1:] or (4, 0))
for batch in DataLoader(Rows(), size, num_workers=workers):
    model(batch).square().mean().backward()
    time.sleep({OTHER_MS} / 1000)
    optimizer.step()
    optimizer.zero_grad()
"""
# It has no optimiser, so it starts in half the time.
BY_HAND = """
layer = nn.Linear(4, 2)
while True:
    layer(torch.ones(3, 4)).sum().backward()
"""


def write(folder, body, name="train.py", parts=PARTS):
    """Writes a script, and returns the words that run it."""
    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(parts + textwrap.dedent(body))
    return [sys.executable, name]


def line_with(path, text):
    (number,) = [n for n, line in enumerate(Path(path).read_text().splitlines(), 1) if text in line]
    return number


def mean_ms(benchmark, phase):
    (series,) = [each for each in benchmark["series"] if each["phase"] == phase]
    return series["summary"]["mean"] / 1e6


def least_ms(benchmark, phase):
    (series,) = [each for each in benchmark["series"] if each["phase"] == phase]
    return series["summary"]["p0"] / 1e6
