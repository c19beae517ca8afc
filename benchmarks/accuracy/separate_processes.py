"""False alarms of `compare --phase train`, with a model against itself in separate processes.

malloc gives identical training processes different numbers of page faults, and so different speeds.
"""

import statistics
from pathlib import Path

from benchmarks.support.common import output_of, report, tool_json
from benchmarks.support.real_models import TRIALS

_MODEL = "from benchmarks.support.models import eager_resnet18 as build\n"
_FLAGS = ("--phase=train", "--input=4x3x64x64")


def committed_model(folder: Path) -> str:
    (folder / "model.py").write_text(_MODEL)
    author = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"
    for words in (("init",), ("add", "model.py"), (*author, "commit", "-m", "Add the model")):
        output_of("git", *words, folder=folder)
    return f"{folder}/model.py:build"


def false_alarms(label: str, *words: str, trials: int = TRIALS) -> None:
    verdicts, faults = [], []
    for _ in range(trials):
        document = tool_json("compare", *words, *_FLAGS)
        found = document["comparisons"][0]
        verdicts.append(found["verdict"])
        for benchmark in document["benchmarks"]:
            faults += map(statistics.fmean, benchmark["metrics"]["page_faults"])
        print(f"  {found['verdict']}, {found['ratio']:.3f}, {found['seconds']:.0f} s", flush=True)
    wrong = verdicts.count("faster") + verdicts.count("slower")
    told = f"{wrong} in {trials}; {verdicts.count('inconclusive')} inconclusive; "
    told += f"{min(faults):,.0f} to {max(faults):,.0f} page faults per step, by process"
    report(f"false alarms, {label}", told, "", None, "1 in 20", wrong <= trials / 20)


def main(folder: Path) -> None:
    model = committed_model(folder)
    false_alarms("in shared processes", model, model)
    false_alarms("--isolate", model, model, "--isolate")
    false_alarms("--against", model, "--against=HEAD")
