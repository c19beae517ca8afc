"""`compare` on real CPU traces of ResNet-18, with a change planted in a random block.

Also the share of a compiled model's time that `profile` gives to its modules.
"""

import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import nn

from benchmarks.support import models, traces
from benchmarks.support.common import in_rotation, report, report_rate, tool_json
from torchbench_native import compare


class Planted(nn.Module):
    """A convolution, with one change that can be switched on."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner, self.change = inner, ""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        began, y = time.perf_counter(), self.inner(x)
        end = 2 * time.perf_counter() - began  # each change about doubles this layer's time
        while self.change == "a slow layer" and time.perf_counter() < end:
            time.sleep(1e-4)
        while self.change == "a new operator" and time.perf_counter() < end:
            y.lgamma()
        return self.inner(x) if self.change == "more calls" else y


_IS_RIGHT: dict[str, Callable[[str, str], bool]] = {
    "a slow layer": lambda _path, note: note == "slower",
    "a new operator": lambda path, note: path.endswith("aten::lgamma") and note == "new",
    "more calls": lambda path, note: path.endswith("aten::conv2d") and note == "1 -> 2 calls",
}


def is_found(change: str, folder: Path) -> bool:
    model, x = models.eager_resnet18(), torch.rand(1, 3, 224, 224)
    named = model.named_modules()
    path = random.choice([n for n, e in named if getattr(e, "kernel_size", None) == (3, 3)])
    model.set_submodule(path, planted := Planted(model.get_submodule(path)))
    step = torch.inference_mode()(partial(model, x))
    before = traces.record(step, folder / "before.json")
    planted.change = change
    first = compare(before, traces.record(step, folder / "after.json")).comparisons[0].layers[0]
    return "Planted_0" in first.path and _IS_RIGHT[change](first.path, first.note)


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    found = [is_found(change, folder) for change in in_rotation([*_IS_RIGHT])]
    report_rate("the planted change is first in the list", found, at_least=(19, 20))
    for name, given in (("eager_resnet18", "1x3x224x224"), ("minilm", "1x128:int64:0..30521")):
        words = f"benchmarks.support.models:{name}", f"--input={given}", "--compile"
        root = tool_json("profile", *words)["benchmarks"][0]["layers"][0]
        share = 1 - root["self_ns"] / root["total_ns"]
        report(f"compiled {name}: time in modules", f"{share:.1%}", "", None, "90%", share >= 0.9)
