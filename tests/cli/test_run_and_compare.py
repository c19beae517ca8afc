import os
import re
import sys
import venv
from pathlib import Path

import pytest
import torch

from torchbench_native import parse_observer


def series(document, index=0):
    return document["benchmarks"][index]["series"][0]


def test_run_replicates_over_processes(cli):
    document = cli("run", "--demo", "--iter", "23", "--warmup", "2", "--format", "json").json
    runs, summary = series(document)["runs"], series(document)["summary"]
    assert [(len(run["warmup"]), len(run["samples"])) for run in runs] == [(2, 5)] * 3 + [
        (2, 4)
    ] * 2
    assert summary["interval_scope"] == "processes"
    assert document["benchmarks"][0]["settings"]["inputs"] == "1x3x32x32:float32"
    assert "carried_inputs" in {notice["code"] for notice in document["notices"]}


def test_run_a_factory_with_a_checkpoint(cli, model_file):
    outcome = cli(
        *("run", "zoo:Net", "--arg", "width=16", "--checkpoint", model_file("state.pth")),
        *("--input", "x=(4, 8)", "--train", "--dtype", "fp64", "--max-time", "500ms"),
    )
    assert outcome.status == 0, outcome.err
    for expected in ("median", "throughput", "CPU time", "warm-up", "x=4x8:float64", "train"):
        assert expected in outcome.out


def test_speed_benchmark_torchs_flags_and_lines(cli, model_file):
    outcome = cli(
        *("run", f"--model={model_file('bundled.pt')}", "--input_dims=1,2,1,1", "--warmup=1"),
        *("--input_type=uint8_t", "--input_memory_format=channels_last", "--iter=3"),
        *("--report_pep", "true", "--use_caching_allocator", "--print_output=true"),
    )
    printed, _, lines = outcome.out.partition("Starting benchmark.\n")
    assert re.findall(r"\[(\d)\]", printed) == ["2", "2"] and "uint8" in printed
    assert lines.splitlines()[:2] == ["Running warmup runs.", "Main runs."]
    assert lines.splitlines()[5].startswith("Main run finished. Microseconds per iter: ")
    assert parse_observer(lines).summary.n == 3


def test_bundled_inputs(cli, model_file):
    words = ("run", model_file("bundled.pt"), "--iter=1", "--use_bundled_input")
    assert "5x2:float32" in cli(*words, "1").out
    assert "has 2 bundled inputs" in cli(*words, "2").err


def test_a_state_dict_cannot_run(cli, model_file):
    outcome = cli("run", model_file("state.pth"))
    assert outcome.status == 2 and "--checkpoint" in outcome.err


def test_a_model_that_raises(cli, model_file):
    outcome = cli("run", model_file("traced.pt"), "--input", "2x9")
    assert outcome.status == 3 and outcome.err.count("\n") == 1
    assert "cannot be multiplied" in outcome.err


def test_a_module_whose_import_starts_a_thread_pool_does_not_hang_the_forks(cli, tmp_path):
    (tmp_path / "eager.py").write_text(
        "import torch\ntorch.set_num_threads(2)\ntorch.ones(2000, 2000).sum()\n"
        "def call(): return torch.ones(2000, 2000).sum()"
    )
    outcome = cli(
        "run",
        f"{tmp_path}/eager.py:call",
        "--iter=10",
        "--threads=2",
        "--timeout=60",
        "--format=json",
    )
    assert series(outcome.json)["summary"]["n"] == 10


def test_compare_with_settings_of_ones_own(cli, model_file):
    lite, export = model_file("lite.ptl"), model_file("export.pt2")
    document = cli(
        "compare", lite, f"{lite}@runtime=jit@threads=2", export, "--iter=12", "--format=json"
    ).json
    assert [series(document, side)["summary"]["n"] for side in range(3)] == [12] * 3
    first, second = document["comparisons"]
    assert first["differing_conditions"] == {"threads": [1, 2], "runtime": ["lite", "jit"]}
    assert first["replicates"] == 6 and second["output_difference"]["max_abs"] < 1e-6


def test_compare_loads(cli, model_file):
    outcome = cli(
        "compare", model_file("traced.pt"), model_file("flat.ff"), "--phase=load", "--iter=12"
    )
    assert outcome.status == 0 and "median load" in outcome.out and "B is" in outcome.out
    assert "flat.ff is memory-mapped" in outcome.message


def test_another_environment_needs_only_torch_and_the_idle_side_is_stopped(cli, tmp_path):
    """Each call checks that the other side's process is stopped."""
    venv.create(tmp_path / "other")
    site = next((tmp_path / "other").glob("lib/*/site-packages"))
    for entry in Path(torch.__file__).parent.parent.iterdir():
        if not re.match("msgspec|rich|platformdirs|.*torchbench", entry.name):
            (site / entry.name).symlink_to(entry)
    (tmp_path / "watch.py").write_text(
        "import os, pathlib, sys\nhere = pathlib.Path(__file__).parent\n"
        "def make(me, other):\n"
        "    (here / me).write_text(f'{os.getpid()} {sys.prefix}')\n"
        "    def call():\n"
        "        stat = pathlib.Path('/proc', (here / other).read_text().split()[0], 'stat')\n"
        "        for _ in range(100_000):\n"
        "            if stat.read_text().rpartition(')')[2].split()[0] == 'T': return\n"
        "        raise RuntimeError('the other side is awake')\n"
        "    return call\n"
    )
    model = f"{tmp_path}/watch.py:make"
    outcome = cli(
        *("compare", f"{model}@arg=me=a@arg=other=b"),
        *(f"{model}@arg=me=b@arg=other=a@python={tmp_path}/other", "--iter=6", "--warmup=1"),
    )
    assert outcome.status == 0, outcome.err
    prefixes = [(tmp_path / side).read_text().split()[1] for side in "ab"]
    assert prefixes == [sys.prefix, os.fspath(tmp_path / "other")]


def test_doctor_and_build(cli, tmp_path, monkeypatch):
    assert "_core_" in cli("build").out
    healthy = cli("doctor")
    assert healthy.status == 0 and torch.__version__ in healthy.out
    (tmp_path / "torch.py").write_text("raise ImportError('broken')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    broken = cli("doctor")
    assert (
        broken.status == 2
        and "cannot be imported" in broken.out
        and "No C++ compiler" in broken.out
    )
    assert "pip install torch" in cli("load", "--demo").err


def test_two_checkouts_each_import_their_own_modules(cli, tmp_path):
    for name, level in (("old", 1), ("new", 5)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "layers.py").write_text(f"LEVEL = {level}")
        (tmp_path / name / "model.py").write_text("import layers\ndef call(): return layers.LEVEL")
    models = (f"{tmp_path}/{name}/model.py:call" for name in ("old", "new"))
    comparison = cli("compare", *models, "--iter=1", "--format=json").json["comparisons"][0]
    assert comparison["output_difference"]["max_abs"] == 4


def test_a_candidates_flags_go_on_top_of_the_common_ones(cli):
    model, common = "torch.nn:Linear", ["--arg=in_features=2", "--arg=out_features=3", "--train"]
    words = (model, f"{model}@arg=out_features=4@no-train@input=5x2", *common, "--input=1x2")
    differing = cli("compare", *words, "--iter=1", "--format=json").json["comparisons"][0][
        "differing_conditions"
    ]
    assert differing["arguments"][1] == "in_features=2, out_features=4"
    assert (differing["mode"], differing["inputs"][1]) == (["train", "inference"], "5x2:float32")


def test_candidates_do_not_share_an_instance(cli, tmp_path):
    (tmp_path / "one.py").write_text("import torch\nmodel = torch.nn.Linear(1, 1, bias=False)")
    for weight in (1, 3):
        torch.save({"weight": torch.full((1, 1), float(weight))}, tmp_path / f"{weight}.pth")
    model = f"{tmp_path}/one.py:model"
    sides = (
        f"{model}@checkpoint={tmp_path}/1.pth",
        f"{model}@checkpoint={tmp_path}/3.pth@dtype=fp64",
    )
    document = cli("compare", *sides, "--input=1x1:ones", "--iter=1", "--format=json").json
    assert document["comparisons"][0]["output_difference"]["max_abs"] == 2
    assert "no load to repeat" in cli("load", model).err


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (("--phase", "load", "--dtype", "bfloat16"), "--dtype has no effect on a load"),
        (("--allocator", "trim"), "--allocator applies only to loads"),
    ],
)
def test_compare_refuses_a_setting_that_would_do_nothing(cli, flags, told):
    assert told in cli("compare", "--demo", *flags).err
