"""`tune`, with no flags, and its printed lines run by themselves against the original.

CASES=minilm,script chooses the cases. With EXHAUSTIVE=1, every combination of the same steps is
timed too, which takes hours for one model; STEPS=malloc,channels_last restricts both searches.
"""

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.support.common import ROOT, TOOL, output_of, report, rounds
from benchmarks.support.planted import command
from benchmarks.support.real_models import TRIALS

_IMAGE, _IDS = "torch.rand({}, 3, 224, 224)", "torch.randint(1000, ({}, 128))"
_GENERATE = "model.generate(x, max_new_tokens=32, min_new_tokens=32, do_sample=False)"
_TRAIN = """\
output = model(x)
(output if isinstance(output, torch.Tensor) else output[0]).float().square().mean().backward()
optimizer.step()
optimizer.zero_grad()"""
# Each case's words for `tune`, its input and its call in plain torch.
CASES = {
    "resnet50": (["hf://microsoft/resnet-50"], _IMAGE.format(1), "model(x)"),
    "minilm": (["hf://sentence-transformers/all-MiniLM-L6-v2"], _IDS.format(1), "model(x)"),
    "vit": (["hf://google/vit-base-patch16-224"], _IMAGE.format(1), "model(x)"),
    "resnet18_training": (
        ["benchmarks.support.models:eager_resnet18", "--phase=train", "--input=4x3x224x224"],
        _IMAGE.format(4),
        _TRAIN,
    ),
    "distilbert_training": (
        ["hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english", "--phase=train"],
        _IDS.format(1),
        _TRAIN,
    ),
    "smollm2": (
        ["hf://HuggingFaceTB/SmolLM2-135M-Instruct", "--phase=generate"],
        _IDS.format(1),
        _GENERATE,
    ),
}
SCRIPTS = {"script": ["--plant=slow_data"], "faulting_script": ["--plant=page_faults"]}
# It takes turns with its rivals: each line that it reads is answered with the time of a call.
_PLAIN = """
import runpy, sys, time, torch
names = runpy.run_path(sys.argv[1])
model, x = names["build"](), {input}
if {compiles} and model.training:
    model.forward = torch.compile(model.forward)
elif {compiles}:  # the file has put the forward pass into inference mode, which must stay outside
    model.forward = torch.inference_mode()(torch.compile(model.forward.__wrapped__))
if model.training:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **names.get("OPTIMIZER_SETTINGS", {{}}))
for _ in sys.stdin:
    began = time.perf_counter()
    exec({call!r})
    took = time.perf_counter() - began
    time.sleep(0.02)  # until its threads have stopped spinning
    print(took, flush=True)
"""


def tuned(words: list[str], name: str) -> dict:
    """Runs `tune`. Its result stays in build/, to be read with `report`."""
    only = [f"--only={steps}" for steps in [os.environ.get("STEPS")] if steps]
    output_of(*TOOL, "tune", "-o", saved := ROOT / f"build/tuning-{name}.json", *only, *words)
    return json.loads(saved.read_text())["tuning"]


def plain_speed_ups(original: Path, rival: Path, case: tuple, compiles: bool = False) -> float:
    """How much faster one file's model is than another's, in new processes of plain torch."""

    def start(path: Path, with_compile: bool) -> subprocess.Popen:
        code = _PLAIN.format(input=case[1], call=case[2], compiles=with_compile)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", code, path], **pipes)

    def call(process: subprocess.Popen) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with start(original, compiles) as first, start(rival, False) as second:
        sides = {"first": lambda: call(first), "second": lambda: call(second)}
        rounds(3, **sides)
        count = max(4, min(30, int(4 / call(first))))
        took = rounds(count, **sides)
    return statistics.median(a / b for a, b in zip(*took.values(), strict=True))


def without(found: dict, folder: Path, name: str, steps: list[dict] = ()) -> Path:
    """A copy of the kept file without the kept steps, and with these others."""
    text = (folder / "tuned.py").read_text()
    kept = {line for each in found["steps"] if each["kept"] for line in each["code"].splitlines()}
    lines = [e for e in text.splitlines() if e[4:] not in kept and "_SETTINGS" not in e]
    added = [f"    {line}" for each in steps for line in each["code"].splitlines()]
    end = lines.index("    return model")
    (path := folder / name).write_text("\n".join([*lines[:end], *added, *lines[end:]]))
    return path


def exhaustive(name: str, found: dict, folder: Path, case: tuple, ours: float) -> None:
    steps = [e for e in found["steps"] if not e["lossy"] and "(..., " not in e["code"]]
    original, best, began = without(found, folder, "original.py"), 1.0, time.monotonic()
    for count in range(1, len(steps) + 1):
        for some in itertools.combinations(steps, count):
            if sum("torch.compile" in each["code"] for each in some) < 2:
                rival = without(found, folder, "rival.py", some)
                best = max(best, plain_speed_ups(original, rival, case))
    share, took = ours / best, time.monotonic() - began
    figure, peer = (
        f"{name}: our speed-up over an exhaustive search's",
        f"{best:.2f}x in {took:.0f} s",
    )
    met = share >= 0.95 and found["seconds"] <= took / 5
    report(figure, f"{ours:.2f}x in {found['seconds']:.0f} s", peer, share, "0.95, in 1/5", met)


def in_words(found: dict) -> str:
    if not (kept := " + ".join(each["name"] for each in found["steps"] if each["kept"])):
        return f"nothing helped, in {found['seconds']:.0f} s"
    low, high = found["interval"]
    return f"{found['speed_up']:.2f}x ({low:.2f} to {high:.2f}) in {found['seconds']:.0f} s: {kept}"


def of_a_model(name: str, folder: Path) -> float:
    case = CASES[name]
    found = tuned([*case[0], f"--keep={folder}"], name)
    report(name, in_words(found))
    original, ours = without(found, folder, "original.py"), folder / "tuned.py"
    again = [plain_speed_ups(original, ours, case) for _ in range(TRIALS)]
    if found["code"]:
        low, high = found["interval"]
        inside, seen = (
            sum(low <= each <= high for each in again),
            f"{min(again):.2f} to {max(again):.2f}x",
        )
        figure, met = f"{name}: its lines alone are inside the interval", inside >= 0.9 * TRIALS
        report(figure, f"{inside} in {TRIALS}; {seen}", "", None, "18 in 20", met)
    if os.environ.get("EXHAUSTIVE"):
        exhaustive(name, found, folder, case, statistics.median(again))
    gain = plain_speed_ups(original, ours, case, compiles=True)
    report(f"{name}: over torch.compile alone", f"{gain:.2f}x", "", None, "1", gain >= 0.97)
    return gain


def main(folder: Path) -> None:
    wanted = os.environ.get("CASES", ",".join([*CASES, *SCRIPTS])).split(",")
    gains = [of_a_model(name, folder / name) for name in CASES if name in wanted]
    if gains:
        mean = math.prod(gains) ** (1 / len(gains))
        report(f"over torch.compile alone, geometric mean of {len(gains)}", f"{mean:.2f}x")
    for name in (each for each in SCRIPTS if each in wanted):
        report(name, in_words(tuned(["--", *command(*SCRIPTS[name])], name)))
