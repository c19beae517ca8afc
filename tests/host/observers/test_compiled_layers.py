"""Compiled models and functions keep their modules as rows."""

import torch
from torch import nn

from torchbench_native import profile

MODEL = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64, bias=False)
    def forward(self, x):
        torch._dynamo.graph_break()
        return self.linear(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Linear(64, 8192, bias=False), nn.Linear(64, 64, bias=False)
        self.relu, self.tanh, self.a, self.b = nn.ReLU(), nn.Tanh(), Block(), Block()
    def forward(self, x):
        y, wide = self.tanh(self.relu(self.narrow(x))), self.wide(x)
        return self.b(self.a(y)), wide
"""


def test_a_compiled_models_kernels_go_to_their_modules(cli, tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    words = f"{tmp_path}/net.py:Net", "--input=64x64", "--compile", "--iter=20", "--format=json"
    rows = {row["path"]: row for row in cli("profile", *words).json["benchmarks"][0]["layers"]}
    assert rows["wide"]["self_ns"] > 5 * rows["narrow"]["self_ns"] > 0  # 128 times the work
    assert rows["(relu+tanh)"]["type"] == "ReLU+Tanh"
    assert rows["(each Block).linear"]["calls"] == 2  # one graph serves both blocks


class Pipeline:
    def __init__(self):
        self.unet, self.vae, self.unused = nn.Linear(8, 8), nn.Linear(8, 4), nn.Linear(9, 9)

    def __call__(self, x):
        return self.vae(self.unet(self.unet(x)))


def test_a_pipelines_modules_are_its_rows():
    result = profile(Pipeline(), "2x8", iterations=3)
    rows = {row.path: (row.calls, row.macs) for row in result.layers()}
    assert (rows["unet"], rows["vae"]) == ((2, 2 * 2 * 64), (1, 2 * 32))
    assert result.counts.parameters == 72 + 36


def test_a_function_without_modules_has_operators_as_rows():
    idle = nn.Linear(2, 2)
    result = profile(lambda x: torch.relu(x) if idle else x, "2x8", iterations=3)
    assert [row.path for row in result.layers()] == ["", "aten::relu"]
