"""The examples, mmsegmentation and TensorBoard's reader. `make test-models` runs these."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import torch
from layered import Tangle, ones
from PIL import Image, ImageFilter
from torch_tb_profiler.profiler.data import RunProfileData

from torchbench_native import trace
from torchbench_native.compat import slowfast

EXAMPLES = Path(__file__).parent.parent / "examples"
MMSEG = runpy.run_path(str(EXAMPLES / "mmseg_trace.py"))
SAVE_AS_A_RUNNER = """
import sys, torch
from torchbench_native.spec import make_spec
spec = make_spec(sys.argv[1])
spec.source.import_dependencies()
from mmengine.runner import Runner
model = spec.loader().load()
runner = Runner(
    model, sys.argv[2], train_dataloader=torch.utils.data.DataLoader([0]), default_scope="mmseg",
    train_cfg={"by_epoch": True, "max_epochs": 1}, optim_wrapper={"optimizer": {"type": "SGD"}},
)
runner.message_hub.update_scalar("loss", 1.0)
runner.save_checkpoint(sys.argv[2], "runner.pth", save_optimizer=False, save_param_scheduler=False)
"""


def python(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def steps_in(folder):
    (path,) = folder.glob("*.pt.trace.json")
    return RunProfileData.parse("worker", 0, str(path), str(folder)).steps_names


def test_tensorboards_plugin_finds_three_steps(tmp_path):
    trace(Tangle(), ones(3, 4), tmp_path)
    assert steps_in(tmp_path) == ["2", "3", "4"]


def test_a_config_with_a_runners_checkpoint_and_its_own_data(cli, tmp_path):
    python("-c", SAVE_AS_A_RUNNER, MMSEG["CONFIG"], tmp_path)
    with pytest.raises(Exception, match="Weights only load failed"):
        torch.load(tmp_path / "runner.pth")
    MMSEG["make_data"](tmp_path / "data")
    dataset = "--arg=test_dataloader.dataset."
    words = [f"{dataset}data_root={tmp_path}/data", f"{dataset}pipeline={MMSEG['SMALL']}"]
    words += ["--batch-size", 2, "--tb_log_dir", tmp_path / "tb", "--format", "json"]
    document = cli("trace", MMSEG["CONFIG"], tmp_path / "runner.pth", *words).json
    assert document["notices"] == [] and len(steps_in(tmp_path / "tb")) == 3
    (benchmark,) = document["benchmarks"]
    assert "inputs=2x3x64x128:float32" in benchmark["settings"]["inputs"]
    assert (
        "mode='predict'" in benchmark["settings"]["inputs"]
        and benchmark["metrics"]["data_share"] > 0
    )
    assert '"backbone.layer1.0"' in Path(benchmark["metrics"]["traces"][0]).read_text()


def test_without_data_it_offers_synthetic_input(cli, tmp_path):
    words = ("trace", MMSEG["CONFIG"], "--tb-log-dir", tmp_path / "tb")
    assert "absent.pth does not exist" in cli(*words, "absent.pth").err
    outcome = cli(*words)
    assert outcome.status == 2 and "data/cityscapes" in outcome.err
    assert "--input 1x3x512x1024" in outcome.err and not (tmp_path / "tb").exists()
    assert "random weights" in cli(*words, "--input", "1x3x64x64", "--batch-size", 2).message
    assert len(steps_in(tmp_path / "tb")) == 3


def test_a_config_is_a_model_for_the_other_commands(cli):
    (counted,) = cli("count", MMSEG["CONFIG"], "--format", "json").json["benchmarks"]
    stem = next(row for row in counted["layers"] if row["path"] == "backbone.stem.0")
    assert stem["macs"] == 256 * 512 * 32 * 3 * 9 and counted["counts"]["uncounted"] == []
    for command in ("run", "profile"):
        words = ("--input", "1x3x64x64", "--iter", 2, "--warmup", 1, "--format", "json")
        assert (
            cli(command, MMSEG["CONFIG"], *words).json["benchmarks"][0]["series"][0]["summary"]["n"]
            == 2
        )


def test_the_mmsegmentation_example(tmp_path):
    python(EXAMPLES / "mmseg_trace.py", tmp_path)
    assert len(steps_in(tmp_path)) == 3


def test_the_loftr_example(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (130, 170), dtype=np.uint8)
    scene = Image.fromarray(noise).filter(ImageFilter.GaussianBlur(1))
    images = [tmp_path / name for name in ("a.png", "b.png")]
    for shift, path in zip((0, 8), images, strict=True):
        scene.crop((shift, shift, 160 + shift, 120 + shift)).save(path)
    shown = python(EXAMPLES / "loftr_layers.py", *images, "--out", tmp_path)
    assert "conv2 Conv2d" in shown.partition("over 1 ms")[2] and int(shown.split()[-2]) > 0
    assert (tmp_path / "loftr.pdf").read_bytes().startswith(b"%PDF")
    assert "Layers with 500.0 us or more" in (tmp_path / "loftr.html").read_text()
    assert openpyxl.load_workbook(tmp_path / "loftr.xlsx")["Over threshold"].max_row > 10


def test_the_slowfast_example():
    shown = python(EXAMPLES / "slowfast_stats.py")
    for figure in ("34,566,488", "65,711,652,864", "178,390,592", "forward: median"):
        assert figure in shown


def test_the_distilbert_example():
    layer = 128 * (4 * 768 * 768 + 2 * 768 * 3072) + 2 * 128 * 128 * 768
    shown = python(EXAMPLES / "distilbert_keywords.py")
    assert f"66,362,880 parameters, {6 * layer:,} MACs" in shown and "\n  Linear  " in shown


def test_plot_input_draws_one_image_with_its_box(tmp_path):
    slowfast.plot_input(torch.zeros(1, 3, 8, 8), [[[1, 1, 6, 6]]], ["$x^$"], tmp_path / "p.png")
    red, green, _ = np.asarray(Image.open(tmp_path / "p.png").convert("RGB"), dtype=int).T
    assert (green - red > 50).any()
