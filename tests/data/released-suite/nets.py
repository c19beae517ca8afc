"""The models of nightly.toml. A change to this file makes its finished cases stale."""

from blocks import block
from torch import nn


def small(width=8):
    return nn.Sequential(block(width), nn.Linear(width, 2))


def broken():
    raise RuntimeError("no weights today")
