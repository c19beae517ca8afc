"""timm:// and torchvision://. They need a torch that torchvision was built for."""

import importlib.util
import os

import pytest
import torch
from PIL import Image

import torchbench_native as tb

HAS_THEM = importlib.util.find_spec("timm") is not None
needs_them = pytest.mark.skipif(not HAS_THEM, reason="needs timm and torchvision")
RESNET18 = 11_689_512  # parameters, as torchvision publishes them


@pytest.mark.skipif(HAS_THEM, reason="needs an environment without them")
@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_missing_library_is_named_with_its_install_line(cli, library):
    outcome = cli("run", f"{library}://resnet18")
    assert outcome.status == 2 and f"`pip install {library}`" in outcome.message


@needs_them
def test_timm_with_its_published_weights_and_its_own_transform(tmp_path):
    for index, size in enumerate([(300, 200), (64, 64)]):
        Image.new("RGB", size).save(tmp_path / f"{index}.jpg")
    (found,) = tb.count("timm://resnet18", data=tmp_path, batch_size=2).benchmarks
    assert found.counts.parameters == RESNET18 and len(found.model["revision"]) == 40
    assert found.settings["inputs"] == "2x3x224x224:float32"


@needs_them
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("timm://resnet18", "1x3x224x224:float32"),
        ("timm://vit_tiny_patch16_384", "1x3x384x384:float32"),
        ("torchvision://inception_v3", "1x3x299x299:float32"),
        ("torchvision://r3d_18", "1x3x16x112x112:float32"),
    ],
)
def test_random_weights_need_no_network(name, inputs, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (found,) = tb.count(name, random_weights=True).benchmarks
    assert found.settings["inputs"] == inputs and found.counts.macs > 1e9


@needs_them
def test_memory_is_predicted_for_the_variant_that_the_weights_choose():
    """With its weights GoogLeNet drops its auxiliary heads, which have half of its parameters."""
    (found,) = tb.predict_memory("torchvision://googlenet", verify=False).benchmarks
    published = 6_624_904
    assert found.metrics["memory_parts"]["weights"] == pytest.approx(4 * published, rel=0.005)


@needs_them
def test_torchvision_reads_its_own_cache(tmp_path, monkeypatch):
    from torchvision import models

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (cache := tmp_path / "hub/checkpoints").mkdir(parents=True)
    name = os.path.basename(models.ResNet18_Weights.DEFAULT.url)
    torch.save(models.resnet18().state_dict(), cache / name)
    (found,) = tb.count("torchvision://resnet18").benchmarks
    assert (found.counts.parameters, found.model["revision"]) == (RESNET18, "IMAGENET1K_V1")


@needs_them
@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_misspelt_name_gets_a_suggestion(library):
    with pytest.raises(tb.UsageError, match="Did you mean resnet18"):
        tb.count(f"{library}://resnt18")


@needs_them
def test_a_deformable_convolution():
    from torchvision.ops import DeformConv2d

    inputs = torch.randn(1, 4, 8, 8), torch.randn(1, 18, 6, 6)
    assert tb.count(DeformConv2d(4, 6, 3, groups=2), inputs).counts.macs == 6 * 36 * 2 * 9


@needs_them
def test_a_scripted_detector(tmp_path):
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn as detector

    model, images = detector(weights_backbone=None).eval(), [torch.rand(3, 64, 64)]
    torch.jit._script.script(model).save(path := tmp_path / "detector.pt")
    counts = tb.count(path, (images,)).counts
    assert counts.parameters == sum(each.numel() for each in model.parameters())
    assert counts.macs == tb.count(model, (images,)).counts.macs
    assert tb.profile(path, (images,), 1).layers(top=1)
