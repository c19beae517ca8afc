"""`tune`, with no flags, and its printed lines run by themselves against the original.

CASES=minilm,page_faults chooses the cases.
"""

import json
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.support import plain_torch, planted
from benchmarks.support.common import (
    ROOT,
    TOOL,
    chosen,
    in_rotation,
    ratio,
    report,
    report_rate,
    rounds,
    wall,
)
from benchmarks.support.plain_torch import Work

_IMAGE, _IDS = "torch.rand(1, 3, 224, 224)", "torch.randint(1000, (1, 128))"
_TRAIN = """\
output = model(x)
(output if isinstance(output, torch.Tensor) else output[0]).float().square().mean().backward()
optimizer.step()
optimizer.zero_grad()"""
# Each model's words for `tune`, and the same work in plain torch.
MODELS = {
    "resnet50": ("hf://microsoft/resnet-50", Work(_IMAGE)),
    "minilm": ("hf://sentence-transformers/all-MiniLM-L6-v2", Work(_IDS)),
    "vit": ("hf://google/vit-base-patch16-224", Work(_IMAGE)),
    "distilbert_training": (
        "hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english --phase=train",
        Work(_IDS, _TRAIN),
    ),
}
SCRIPTS = ("page_faults",)  # the training script, with this bottleneck


def use_cache(folder: Path, name: str) -> None:
    """Each search starts with an empty cache, as for someone who has never compiled."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / f"{name}-cache")


def tuned(name: str, *words: str) -> Any:
    """Runs `tune`. Its result stays in build/, to be read with `report`."""
    seconds = wall(*TOOL, "tune", "-o", saved := ROOT / f"build/tuning-{name}.json", *words)()
    found = json.loads(saved.read_text())["tuning"] | {"seconds": seconds}
    told = "nothing helped"
    if kept := " + ".join(each["name"] for each in found["steps"] if each["kept"]):
        told = "{:.2f}x ({:.2f} to {:.2f}): ".format(found["speed_up"], *found["interval"]) + kept
    report(name, f"{told}; in {seconds:.0f} s", "", None, "600 s", seconds <= 600)
    return found


@dataclass
class TunedModel:
    """A model's result from `tune`, and files of plain torch with and without its lines."""

    name: str
    found: Any
    work: Work
    file: Path

    @classmethod
    def of(cls, name: str, folder: Path) -> "TunedModel":
        use_cache(folder.parent, name)
        words, work = MODELS[name]
        return cls(name, tuned(name, *words.split(), f"--keep={folder}"), work, folder / "tuned.py")

    def speed_up(self, over_compile: bool = False) -> float:
        """Its speed-up in a new pair of processes, over the original or over torch.compile."""
        use_cache(self.file.parents[1], self.name)
        original = plain_torch.without_steps(self.file, self.found["steps"])
        return plain_torch.file_speed_up(original, self.file, self.work, over_compile)


def lines_alone(models: Sequence[TunedModel]) -> list[float]:
    """Returns each model's median speed-up."""
    seen, inside = {each.name: list[float]() for each in models}, []
    for model in in_rotation(models):
        seen[model.name].append(gain := model.speed_up())
        low, high = model.found["interval"]
        inside.append(low <= gain <= high)
    for name, gains in seen.items():
        report(f"{name}: its lines alone", ", ".join(f"{each:.2f}x" for each in gains))
    report_rate("the lines alone are inside the interval", inside, at_least=(18, 20))
    return [statistics.median(each) for each in seen.values()]


def over_compile(models: Sequence[TunedModel]) -> None:
    gains = []
    for model in models:
        is_the_same = [e["name"] for e in model.found["steps"] if e["kept"]] == ["compile"]
        gains.append(1 if is_the_same else model.speed_up(over_compile=True))
        told = "the same code" if is_the_same else f"{gains[-1]:.2f}x"
        report(f"{model.name}: over torch.compile alone", told, "", None, "1", gains[-1] >= 1)
    report(f"their geometric mean, of {len(gains)}", f"{statistics.geometric_mean(gains):.2f}x")


def script_speed_up(name: str, folder: Path) -> float:
    use_cache(folder, name)
    flags = [f"--plant={name}"]
    found = tuned(name, "--", *planted.command(*flags))
    copy = plain_torch.edited(planted.SCRIPT, found["steps"], folder / f"{name}.py")
    took = rounds(
        3,
        original=lambda: plain_torch.script_step_ns(planted.SCRIPT, flags),
        edited=lambda: plain_torch.script_step_ns(copy, flags),
    )
    gain, (low, high) = ratio(*took.values()), found.get("interval") or (0, 0)
    met = low <= gain <= high
    report(f"{name}: a copy with the edits", f"{gain:.2f}x", "", None, "inside the interval", met)
    return gain


def main(folder: Path) -> None:
    gains = [script_speed_up(name, folder) for name in chosen(SCRIPTS)]
    models = [TunedModel.of(name, folder / name) for name in chosen(MODELS)]
    if improved := [each for each in models if each.found["code"]]:
        gains += lines_alone(improved)
    report_rate("a recommendation is slower", [each < 1 for each in gains], at_most=(0, 20))
    if models:
        over_compile(models)
