"""No output replaces a file that the command reads."""

import os
import shutil
from pathlib import Path

import pytest

import torchbench_native as tb
from torchbench_native.sources.file import DEMO
from torchbench_native.workflows.common.overwriting import OutputGuard, unwatched
from torchbench_native.workflows.formats.build_folder import BuildFolder

SAVED = Path(__file__).parents[1] / "data/results-3a73ee9/run.json"
NET = "import torch\ndef build(**_):\n    open('sizes.json').close()\n    return torch.nn.ReLU()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("saved")
    shutil.copy(DEMO, "saved/model.safetensors")
    shutil.copy(DEMO, "weights.pt")
    for name in ("saved/config.json", "saved/README.md", "sizes.json", "tokenizer.json"):
        Path(name).write_text("{}")
    Path("net.py").write_text(NET)
    Path("lines.txt").write_text("Hello\n")
    Path("index.json").write_text('{"weight_map": {"w": "weights.pt"}}')
    Path("suite.toml").write_text('[[model]]\npath = "net.py:build"\ndata = "lines.txt"')
    os.symlink("weights.pt", "soft.json")
    os.link("lines.txt", "hard.txt")


@pytest.mark.parametrize(
    ("words", "output"),
    [
        *((f"{each} net.py:build --data lines.txt", "lines.txt") for each in ("run", "generate")),
        *((f"{each} weights.pt", "soft.json") for each in ("load", "count", "formats", "memory")),
        ("capacity net.py:build --data lines.txt", "hard.txt"),
        ("train net.py:build --checkpoint index.json", "index.json"),
        ("profile net.py:build --checkpoint index.json", "soft.json"),
        ("trace saved", "saved/config.json"),
        ("run saved", "saved/README.md"),
        ("run weights.pt", "tokenizer.json"),
        ("bisect net.py:build --arg sizes=sizes.json", "sizes.json"),
        ("compare net.py:build net.py:build@data=lines.txt", "lines.txt"),
        ("suite suite.toml", "lines.txt"),
    ],
)
def test_a_named_input_is_refused_before_measuring(cli, words, output):
    before = Path(output).read_bytes()
    outcome = cli(*words.split(), "-o", output)
    assert (outcome.status, outcome.out) == (2, "") and "Give -o another name" in outcome.message
    assert Path(output).read_bytes() == before


def test_a_file_that_only_the_models_code_opens_is_kept_and_so_is_the_result(cli):
    flags = "--input=1x2", "--iter=2", "--warmup=0", "-osizes.json", "-or.json", "-olines.txt"
    outcome = cli("run", "net.py:build", *flags)
    assert outcome.status == 2 and "sizes.json was read" in outcome.message
    assert Path("sizes.json").read_text() == "{}" and tb.read("r.json").summary.n == 2
    assert "median" in Path("lines.txt").read_text()


def test_an_earlier_result_in_a_models_folder_may_be_replaced():
    shutil.copy(SAVED, "saved/result.json")
    with OutputGuard(["saved/result.json"]) as guard:
        guard.refuse(["saved"])
        tb.read("saved/result.json")
        guard.check("saved/result.json")
        with pytest.raises(tb.UsageError, match="one of the inputs"):
            guard.refuse(["saved/result.json"])


def test_our_own_copying_is_no_read():
    with OutputGuard(["lines.txt"]) as guard:
        with unwatched():
            shutil.copy("lines.txt", "copy.txt")
        guard.check("lines.txt")
        Path("hard.txt").read_text()
        with pytest.raises(tb.UsageError, match="was read"):
            guard.check("lines.txt")


def test_a_kept_forms_weights_do_not_replace_the_users(tmp_path):
    def build(path):
        Path(path).write_text("graph")
        Path(path).with_suffix(".bin").write_text("built")
        return 1

    Path("saved/openvino.bin").write_text("mine")
    with BuildFolder("saved", str(tmp_path)) as kept, pytest.raises(tb.UsageError, match="bin"):
        kept.get("openvino.xml", "key", build)
    assert Path("saved/openvino.bin").read_text() == "mine"
