"""The time that `formats` takes on ResNet-18, besides what torch spends compiling."""

import json
from pathlib import Path

from benchmarks.common import TOOL, output_of, report, seconds_of


def main(folder: Path) -> None:
    saved = folder / "formats.json"
    model = ("benchmarks.models:eager_resnet18", "--input", "1x3x224x224")
    whole = seconds_of(lambda: output_of(*TOOL, "formats", *model, "-o", saved))
    forms = {each["name"]: each for each in json.loads(saved.read_text())["benchmarks"]}
    assert not [name for name, each in forms.items() if "error" in each]
    compiling = sum(each["conversion"].get("build_ns", 0) for each in forms.values())
    # torch.compile does it again, from its cache, in every new process.
    compiled = forms["compile"]
    compiling += compiled["conversion"]["cold_ns"]
    compiling += sum(run["warmup"][0] for run in compiled["series"][0]["runs"])
    rest = whole - compiling / 1e9
    figure, builds = (
        "`formats` on ResNet-18, outside compilation",
        f"compilation: {compiling / 1e9:.0f} s",
    )
    report(figure, f"{rest:.1f} s", builds, rest * 1e9 / compiling, "60 s", rest < 60)
