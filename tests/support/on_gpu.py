"""Models that keep a GPU busy for a known number of cycles. `on_gpu:NAME` serves as a MODEL."""

import os

import torch
from torch import nn

DEVICE = os.environ.get("TORCHBENCH_CHECK_DEVICE", "cuda")
IS_REHEARSAL = DEVICE == "cpu"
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


class Launches(nn.Module):
    """Many kernels, each shorter than its launch."""

    def __init__(self, waits=False):
        super().__init__()
        self.waits = waits

    def forward(self, x):
        for _ in range(200):
            x = x + 1
        return x.sum().item() if self.waits else x


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def tokens(self, x):
        while True:
            x = self.layer(x).tanh()
            yield x.argmax(-1)


def language_model():
    import transformers

    config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=100)
    return transformers.GPT2LMHeadModel(config)


def convolutions():
    """Wide and deep enough for TF32's rounding to pass the tolerance of float32."""
    layers = [each for _ in range(6) for each in (nn.Conv2d(64, 64, 3, bias=False), nn.ReLU())]
    return nn.Sequential(*layers).eval()
