"""Models that keep a GPU busy for a known number of cycles. `on_gpu:NAME` serves as a MODEL."""

import torch
from torch import nn

CYCLES = 30_000_000
SPIN_NS = CYCLES / 3.5  # at least: no GPU's clock reaches 3.5 GHz


def spin(*_):
    torch.cuda._sleep(CYCLES)


class Spin(nn.Module):
    def __init__(self, times=1):
        super().__init__()
        self.times, self.weight = times, nn.Parameter(torch.ones(()))

    def forward(self, x):
        for _ in range(self.times):
            spin()
        return x * self.weight.to(x.device)


class Stages(nn.Module):
    def __init__(self):
        super().__init__()
        self.quick, self.slow, self.last = nn.Linear(8, 8), Spin(), nn.Linear(8, 8)

    def forward(self, x):
        return self.last(self.slow(self.quick(x)))


def starting_late():
    """Nothing shows before its first call that it uses a GPU."""
    return lambda: spin(torch.ones(1, device="cuda"))


def built_there():
    return nn.Sequential(nn.Linear(8, 8, device="cuda"), nn.Dropout())


def too_large():
    return lambda: torch.empty(1 << 42, dtype=torch.uint8, device="cuda")


def out_of_range():
    return nn.Embedding(1, 4)
