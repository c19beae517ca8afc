"""Models whose layers are awkward to follow, and every form that a model can take."""

import functools
import io

import torch
from torch import nn
from torch.jit._script import script
from torch.jit._serialization import load
from torch.jit._trace import trace


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.same, self.act = nn.Linear(4, 4), nn.Identity(), nn.ReLU()

    def forward(self, x):
        return self.act(self.same(self.linear(self.linear(x)))) + x


class Tangle(nn.Module):
    """Lists whose members have like names, a module under two names, and one that never runs."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([Block(), Block()])
        self.up = nn.ModuleList([Block()])
        self.head = self.alias = nn.Linear(4, 4)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        for block in self.down:
            x = block(x)
        for block in self.up:
            x = block(block(x))
        with torch.no_grad():
            x = self.head(x)
        return self.alias(x)


def _reloaded(module):
    return load(io.BytesIO(module.save_to_buffer()))


FORMS = {
    "eager": lambda model, *_: model,
    "traced": lambda model, *inputs: _reloaded(trace(model, inputs, check_trace=False)),
    "scripted": lambda model, *_: script(model),
    "exported": lambda model, *inputs: torch.export.export(model, inputs),
}


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def by_path(result, *args, **kwargs):
    return {row.path: row for row in result.layers(*args, **kwargs)}


ones = functools.partial(torch.ones, dtype=torch.float32)
