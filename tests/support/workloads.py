"""Stand-ins with known delays and sizes, for generation and training."""

import asyncio
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEP_SECONDS = 0.01


def stream(prompt, first=0.03, later=0.005, changes_at=None):
    time.sleep(first)
    for index in range(1000):
        yield index + (changes_at is not None and index >= changes_at)
        time.sleep(later)


async def async_stream():
    for word in "abcd":
        await asyncio.sleep(0.002)
        yield word


def small():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))


class _SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x, seconds):
        context.seconds = seconds
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(context.seconds)
        return gradient, None


class Delay(nn.Module):
    def __init__(self, forward=0.0, backward=0.0):
        super().__init__()
        self.seconds = forward, backward

    def forward(self, x):
        time.sleep(self.seconds[0])
        return _SlowBackward.apply(x, self.seconds[1])


def delayed(forward=STEP_SECONDS, backward=0.0):
    return nn.Sequential(nn.Linear(8, 4), Delay(forward), Delay(0, backward))


class SlowOptimizer(torch.optim.SGD):
    def step(self):
        time.sleep(0.03)
        super().step()


class SlowData(Dataset):
    def __init__(self, seconds, length=10_000):
        self.seconds, self.length = seconds, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.ones(8), 1


def starving_loader():
    """Four workers give a batch every 40 ms."""
    return DataLoader(SlowData(0.16), num_workers=4)


class Selective(nn.Module):
    """Its shapes depend on its data, though every row passes."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1000, 1000)

    def forward(self, x):
        y = self.layer(x)
        return y[y.abs().sum(1) > 0]
