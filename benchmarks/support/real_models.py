"""Four real models for the commands, each with a slowdown of a known size.

DistilGPT2 is held out: nothing in the method was chosen on its times.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.jit._serialization import load
from torch.jit._trace import trace

from benchmarks.support import models
from benchmarks.support.common import chosen

_INPUTS = {
    "resnet18": "1x3x224x224",
    "mobilenet": "1x3x224x224",
    "minilm": "1x128:int64:0..30521",
    "distilgpt2": "1x32:int64:0..30521",
}
_CLASSES = {"minilm": "BertModel", "distilgpt2": "GPT2Model"}
# A model's file, as a user would write it. It also notes when its imports ended.
_MODEL_FILE = """
import pathlib, time
from benchmarks.support import real_models
{imports}
pathlib.Path({stamp!r}).write_text(str(time.time()))
def build(share=0):
    return real_models.build({name!r}, {folder!r}, share)
"""


class Slowed(nn.Module):
    """After each call it spins for a share of what the call took, so the true ratio is known."""

    def __init__(self, model: nn.Module, share: float) -> None:
        super().__init__()
        self.model, self.share = model, share

    def forward(self, x: torch.Tensor) -> Any:
        began = time.perf_counter()
        output = self.model(x)
        end = began + (time.perf_counter() - began) * (1 + self.share)
        while time.perf_counter() < end:
            pass
        return output


def _distilgpt2() -> nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.GPT2Model.from_pretrained("distilbert/distilgpt2")


def build(name: str, folder: str, share: float = 0) -> nn.Module:
    if name == "mobilenet":
        return Slowed(load(Path(folder, "mobilenet.pt")), share).eval()
    others = {"resnet18": models.eager_resnet18, "minilm": models.minilm, "distilgpt2": _distilgpt2}
    return Slowed(others[name](), share).eval()


@dataclass(frozen=True)
class Case:
    """A model, and the folder of its file."""

    name: str
    folder: Path

    def __str__(self) -> str:
        return self.name

    @property
    def model(self) -> str:
        return f"{self.folder}/{self.name}_model.py:build"

    @property
    def imports(self) -> str:
        """The line with which the model's file imports its library, if it has one."""
        own = _CLASSES.get(self.name)
        return f"from transformers import AutoModel, {own}" if own else ""

    @property
    def flags(self) -> list[str]:
        """Returns only the facts that identify the case."""
        return [f"--input={_INPUTS[self.name]}"]

    @property
    def imports_ended(self) -> float:
        """When the last command had imported the model's file, by `time.time`."""
        return float((self.folder / "imported").read_text())

    def input(self) -> torch.Tensor:
        shape = [*map(int, _INPUTS[self.name].partition(":")[0].split("x"))]
        return torch.randint(30522, shape) if self.name in _CLASSES else torch.rand(shape)


def cases(folder: Path) -> list[Case]:
    trace(models.eager_mobilenet_v3_small(), torch.zeros(1, 3, 224, 224)).save(
        folder / "mobilenet.pt"
    )
    for name in _INPUTS:
        build(name, str(folder))  # downloads it, so that no trial waits for the network
        stamp, imports = str(folder / "imported"), Case(name, folder).imports
        text = _MODEL_FILE.format(imports=imports, stamp=stamp, name=name, folder=str(folder))
        (folder / f"{name}_model.py").write_text(text)
    os.environ["HF_HUB_OFFLINE"] = "1"
    return [Case(name, folder) for name in chosen(_INPUTS)]
