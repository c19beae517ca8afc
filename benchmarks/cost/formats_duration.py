"""The time that `formats` takes on ResNet-18, besides what torch spends compiling."""

import json
from pathlib import Path
from typing import Any

from benchmarks.support.common import TOOL, output_of, report, seconds_of

TORCHS_OWN = "traced,frozen,lite,flatbuffer,export,compile,aoti,aoti-frozen"


def seconds_compiling(forms: list[Any]) -> float:
    """The time of all builds. torch.compile repeats its work, from its cache, in each process."""
    total = sum(each["conversion"].get("build_ns", 0) for each in forms)
    for each in forms:
        if each["settings"].get("compile") and "error" not in each:
            total += each["conversion"]["cold_ns"] + each["metrics"]["compile_ns"]
    return total / 1e9


def main(folder: Path) -> None:
    saved = folder / "formats.json"
    model = ("benchmarks.support.models:eager_resnet18", "--input", "1x3x224x224")
    whole = seconds_of(
        lambda: output_of(*TOOL, "formats", *model, "--only", TORCHS_OWN, "-o", saved)
    )
    forms = json.loads(saved.read_text())["benchmarks"]
    assert not [each["name"] for each in forms if "error" in each]
    rest = whole - (compiling := seconds_compiling(forms))
    figure, builds = (
        "`formats` on ResNet-18, outside compilation",
        f"compilation: {compiling:.0f} s",
    )
    report(figure, f"{rest:.1f} s", builds, rest / compiling, "60 s", rest < 60)
