"""An ordinary training script, in which --plant switches on one known bottleneck.

A comment names the bottleneck at each line that a finding should point to.
"""

import argparse
import json
import os
import sys
import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--plant", default="")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--slower", type=float, default=0, help="spin for this share of each step")
parser.add_argument("--clock", action="store_true", help="print each step's time")
parser.add_argument("--waits", action="store_true", help="read a line before each step")
flags = parser.parse_args()
LENGTH, WIDTH = 512 if flags.plant == "attention" else 64, 64 if flags.plant == "attention" else 192


def augment(tokens: torch.Tensor) -> torch.Tensor:
    order = sorted(range(60_000), key=lambda index: index * 7919 % 1009)  # slow_data slow_workers
    return tokens.roll(order[1])


class Tokens(Dataset):
    """Random token ids."""

    def __init__(self) -> None:
        self.rows = torch.randint(256, (50_000, 64)).repeat(1, LENGTH // 64)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> torch.Tensor:
        row = self.rows[index]
        return augment(row) if flags.plant in ("slow_data", "slow_workers") else row


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    scores = q @ k.transpose(-2, -1) / q.size(-1) ** 0.5  # attention
    weights = scores.softmax(dim=-1)  # attention
    return weights @ v  # attention


def smooth(x: torch.Tensor) -> torch.Tensor:
    rows, state = [], x.new_zeros(x.size(-1))
    for row in x.flatten(0, 1).unbind():
        state = 0.9 * state + 0.1 * row  # python_loop
        rows.append(state)
    return torch.stack(rows).view_as(x)


class Block(nn.Module):
    """A transformer layer."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attention = (
            attend if flags.plant == "attention" else functional.scaled_dot_product_attention
        )
        x = x + attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Model(nn.Module):
    """A small language model."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(256, WIDTH), nn.Linear(WIDTH, 256)
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens)
        return self.head(self.blocks(smooth(x) if flags.plant == "python_loop" else x))


def accuracy(logits: torch.Tensor, tokens: torch.Tensor) -> float:
    rows, right = logits.flatten(0, 1).tolist(), 0
    for row, token in zip(rows, tokens.flatten().tolist(), strict=True):
        right += sorted(range(256), key=row.__getitem__)[-1] == token  # python_metric
    return right / len(rows)


def log(model: nn.Module) -> None:
    with open(os.devnull, "w") as file:
        json.dump(model.head.weight[:64].tolist(), file)  # logging


def scaled(logits: torch.Tensor, step: int) -> torch.Tensor:  # recompiles
    for block in model.blocks if str(step) else ():  # recompiles
        logits = logits + 0 * block(logits[..., :WIDTH]).mean()
    return logits


def clipped(logits: torch.Tensor) -> torch.Tensor:
    for _ in range(30):
        logits = 30 * (logits / 30).tanh()
        if logits.abs().max() > 1e4:  # graph_break
            logits = logits / 2
    return logits


torch.set_num_threads(16 * os.cpu_count() if flags.plant == "threads" else 1)  # threads
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
workers = 1 if flags.plant == "slow_workers" else flags.workers
loader = DataLoader(Tokens(), flags.batch_size, shuffle=True, num_workers=workers)
if flags.plant in ("recompiles", "graph_break"):
    scaled, clipped = (torch.compile(each, backend="eager") for each in (scaled, clipped))
ended = []
if flags.clock:  # an optimiser's own hooks run before the global one that holds the script
    optimizer.register_step_post_hook(lambda *_: ended.append(time.perf_counter()))
began = time.perf_counter()
for step, tokens in enumerate(loader):
    logits = model(tokens)
    if flags.plant == "recompiles":
        logits = scaled(logits, step)
    if flags.plant == "graph_break":
        logits = clipped(logits)
    if flags.plant == "page_faults":
        logits = logits + torch.ones(30_000_000)[0]  # page_faults
    loss = functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    loss.backward()
    if flags.plant == "python_metric":
        accuracy(logits, tokens)
    if flags.plant == "logging":
        log(model)
    end = began + (time.perf_counter() - began) * (1 + flags.slower)
    while time.perf_counter() < end:  # slower
        pass
    optimizer.step()
    if flags.clock:
        print(1e9 * (ended.pop() - began), flush=True)
    if flags.waits:
        sys.stdin.readline()
    began = time.perf_counter()
    optimizer.zero_grad()
