"""Real architectures against published figures. `make test-models` runs these."""

import json
from pathlib import Path

import pytest
import torch
import torchvision
from layered import FORMS, by_path

from torchbench_native import count, profile

DATA = Path(__file__).parent / "data"
REFERENCES = json.loads((DATA / "reference-counts.json").read_text())["models"]
ARCHITECTURES = [row for row in REFERENCES if "." in row["model"]]


@pytest.mark.parametrize("row", ARCHITECTURES, ids=lambda row: row["model"])
def test_reference_counts(cli, row):
    loftr = "LoFTR" in row["model"]
    model = ("kornia.feature:LoFTR", "--arg", "pretrained=None") if loftr else (row["model"],)
    document = cli("count", *model, "--input", row["input"], "--format", "json").json
    counts = document["benchmarks"][0]["counts"]
    for field in ("parameters", "macs", "activations"):
        assert counts[field] == row[field]
    assert counts["uncounted"] == [] and bool(counts["data_dependent"]) == loftr


@pytest.mark.parametrize(
    "name",
    [
        "alexnet",
        "convnext_tiny",
        "densenet121",
        "efficientnet_b0",
        "mnasnet1_0",
        "regnet_y_400mf",
        "resnext50_32x4d",
        "shufflenet_v2_x1_0",
        "squeezenet1_1",
        "swin_t",
        "vgg11",
        "vit_b_32",
    ],
)
def test_torchvisions_published_figures(name):
    published = torchvision.models.get_model_weights(name).DEFAULT.meta
    counts = count(torchvision.models.get_model(name), "1x3x224x224").counts
    assert counts.parameters == published["num_params"]
    assert (round(counts.macs / 1e9, 3), counts.uncounted) == (published["_ops"], [])


def test_a_quantised_resnet_counts_like_the_original():
    model = torchvision.models.quantization.resnet18(quantize=True)
    counts = count(model, "1x3x224x224").counts
    assert (counts.macs, counts.uncounted) == (1_814_073_344, [])


def test_the_meta_device_gives_the_same_count():
    result = count("torchvision.models:vit_b_16", "1x3x224x224", device="meta")
    assert result.counts.macs == 17_563_828_224


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_every_form_gives_the_same_profile_rows(name, form):
    model, x = torchvision.models.get_model(name).eval(), torch.randn(1, 3, 224, 224)
    result = profile(FORMS[form](model, x), x, iterations=2, warmup=2)
    rows, eager = by_path(result), by_path(count(model, x))
    assert list(rows) == [path for path, _ in model.named_modules()]
    for field in ("macs", "parameters", "calls", "output_shapes", "type"):
        assert [getattr(row, field) for row in rows.values()] == [
            getattr(row, field) for row in eager.values()
        ]
    assert all(row.total_ns > 0 for row in rows.values() if row.macs)
    assert sum(row.self_ns for row in rows.values()) == pytest.approx(rows[""].total_ns)
