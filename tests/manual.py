"""Runs every code block of the manual, on small models that have the names which it uses.

`make test-manual` runs it. The blocks of one page share a folder, and run in order.
"""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import zoo
from projects import Project
from torch.jit._trace import trace

from torchbench_native import benchmark, write

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LOG = ROOT / "tests/data/observer-logs/load.log"
NETS = """
import torch
from torch import nn

def plain(width=4):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, width, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers).eval()

def channels_last():
    return plain().to(memory_format=torch.channels_last)

def images():
    return torch.utils.data.TensorDataset(torch.randn(10, 3, 32, 32))

build = plain
"""
SCRIPT = """
import argparse, nets, torch

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=2)
parser.add_argument("--workers", type=int, default=0)
flags, model = parser.parse_args(), nets.plain()
optimizer, images = torch.optim.SGD(model.parameters(), 0.01), torch.randn(30_000, 3, 8, 8)
for batch in torch.utils.data.DataLoader(images, flags.batch_size, num_workers=flags.workers):
    model(batch).sum().backward()
    optimizer.step()
"""
READERS_OWN = (
    "import nets, torch\nmodel, x = nets.plain(), torch.randn(1, 3, 32, 32)\nloader = [x] * 3\n"
)
# Judges a gate's exit status by the saved intervals, since noise decides what that status is.
GATE_CHECK = """
import json, sys
status, limit = int(sys.argv[1]), 1 + float(sys.argv[2]) / 100
comparisons = json.load(open("gate.json"))["comparisons"]
gates = {each["gate"] for each in comparisons}
is_undecided = "undecided" in gates and "--allow-undecided" not in sys.argv
assert comparisons and status == (1 if "failed" in gates else 4 if is_undecided else 0), status
for each in comparisons:
    ends = [*(each["interval"] or [0, float("inf")]), *(each["other_interval"] or [])]
    assert each["gate"] != "passed" or ends[1] < limit, each
    assert each["gate"] != "failed" or max(ends) > limit, each
"""
# Stand-ins for programs of other machines, and a wrapper that shortens the tool's own runs.
STAND_INS = {
    "adb": f"cat {LOG}",
    "srun": 'shift 2; exec "$@"',
    "pip": "true",
    "gh": "true",
    # CI itself runs our own targets.
    "make": f'[[ $1 = kernels ]] || exec {shutil.which("make")} --dry-run -C {ROOT} "$@"',
    "torchbench-native": f"tool={Path(sys.executable).with_name('torchbench-native')}\n"
    'refuses() { said=$("$tool" "${@:2}" 2>&1); [[ $? = 2 && $said = *"$1"* ]]; exit; }\n'
    # This environment has neither timm nor CUDA, so these must say what is missing.
    '[[ "$*" = *timm://* ]] && refuses "pip install timm" "$@"\n'
    '[[ "$*" = doctor*cuda ]] && refuses cuda "$@"\n'
    # Equal models would each take a minute, in the hope of a verdict.
    '[[ $1 =~ compare|bisect && "$*" != *.json* ]] && set -- "$1" --max-time 3 "${@:2}"\n'
    '[[ $1 =~ capacity|train|generate ]] && set -- "$@" --max-time 1\n'
    # Compiling takes minutes.
    '[[ $1 = tune && "$*" != *--only* ]] && set -- tune --only malloc "${@:2}"\n'
    # One command builds every form, which takes minutes.
    '[[ $1 = formats ]] && set -- "$@" --max-time 1 --starts 1\n'
    '[[ $1 = formats && ! "$*" =~ nets.py|--only ]] && set -- "$@" --only onnxruntime\n'
    '[[ "$*" =~ --fail-if-slower\\ ([0-9]+)% ]] || exec "$tool" "$@"\n'
    '"$tool" "$@" -o gate.json; status=$?\n'
    'exec python "$(dirname "$0")/gate_check.py" $status "${BASH_REMATCH[1]}" "$@"',
}
VARIABLES = {
    "CHECKOUT": str(ROOT),
    "LIBTORCH": str(Path(torch.__file__).parent),
    "GITHUB_STEP_SUMMARY": "summary.md",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "test"),
    "EMAIL": "test@example.invalid",
    "SLURM_NNODES": "1",
    "SLURM_JOB_ID": "7",
    "SLURMD_NODENAME": "127.0.0.1",
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


WITH_CODE = [page for page in PAGES if any(language != "text" for language, _ in blocks(page))]


def furnish(folder):
    (folder / "nets.py").write_text(NETS)
    exec(NETS, nets := {})
    model = trace(nets["plain"](), torch.zeros(1, 3, 224, 224))
    for name in ("model.pt", "old.pt", "new.pt"):
        model.save(folder / name)
    model._save_for_lite_interpreter(str(folder / "model.ptl"))
    zoo.onnx_file(str(folder / "model.onnx"))
    (folder / "nightly").mkdir()
    for name in ("before", "after", "nightly/2026-01-01", "nightly/2026-01-02"):
        write(benchmark(model, "1x3x224x224", iterations=20), folder / f"{name}.json")
    shutil.copy(LOG, folder / "device.log")
    (folder / "device.log.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    (folder / "suite.toml").write_text(
        'max_time = "1s"\n' + dict(blocks(ROOT / "docs/suites.md"))["toml"]
    )
    (folder / "sentences.txt").write_text("A short one.\nAnd one that is a little longer.\n")
    (folder / "model.py").write_text(NETS)
    (folder / "train.py").write_text(SCRIPT)
    for name in ("step.pt.trace.json.gz", "before.pt.trace.json", "after.pt.trace.json"):
        with torch.profiler.profile() as profiler:
            model(torch.zeros(1, 3, 224, 224))
        profiler.export_chrome_trace(str(folder / name))
    (folder / "test_speed.py").write_text(dict(blocks(ROOT / "docs/ci.md"))["python"])
    project = Project(folder)
    project.git("tag", "v1.2", project.commit())
    project.commit({"model.py": NETS.replace("width=4", "width=64")})
    project.commit({"notes.txt": ""})
    (folder / "bin").mkdir()
    (folder / "bin/gate_check.py").write_text(GATE_CHECK)
    for name, script in STAND_INS.items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / "bin" / name).chmod(0o755)


def workflow_script(text):
    steps = re.findall(r"run: (?:([>|])\n((?: {10}.*\n)+)|(.*))", text)
    lines = (
        line or (" ".join(body.split()) if style == ">" else body) for style, body, line in steps
    )
    return re.sub(r"\$\{\{.*?\}\}", "1", "\n".join(lines))


def command_for(language, text):
    if language == "python":
        return [sys.executable, "-c", READERS_OWN + text]
    scripts = {
        "sh": lambda: text,
        "console": lambda: "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE)),
        "yaml": lambda: workflow_script(text),
    }
    return ["bash", "-euxo", "pipefail", "-c", scripts[language]()]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda p: p.name)
def test_every_block_runs(page, tmp_path):
    furnish(tmp_path)
    (tmp_path / "other-env").symlink_to(sys.prefix)
    path = os.pathsep.join(
        [str(tmp_path / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
    )
    for language, text in blocks(page):
        if named := re.match(r"# ((model|train)\.py)", text):  # the tutorial's own
            (tmp_path / named[1]).write_text(text)
        elif language not in ("text", "toml"):  # output and formulas; the suite is run by its page
            done = subprocess.run(
                command_for(language, text),
                cwd=tmp_path,
                env=os.environ | VARIABLES | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"
            assert not re.search(r"(It|Its build) (raised|fails)", done.stdout), done.stdout
