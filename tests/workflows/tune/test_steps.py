"""Which steps are offered, and what their lines do to a real model."""

import copy

import pytest
import torch
from torch import nn

from torchbench_native.models.changes import Traits
from torchbench_native.tuning import OFFERS
from torchbench_native.tuning.step import Recipe

CNN = {"is_module": True, "dtype": "float32", "has_image_weights": True, "batch_norms": 1}
LOADER = {"num_workers": 0, "pin_memory": False}


def offered(**traits):
    return {step.name: step for offer in OFFERS for step in offer(Traits(**traits))}


def test_a_gpu_gets_its_own_steps_and_not_the_cpus():
    found = offered(**CNN, device="cuda", has_fast_bfloat16=True, loader=LOADER, cores=8)
    assert {"tf32", "cudnn_benchmark", "pin_memory", "cuda_graphs", "autocast"} <= found.keys()
    assert not {"malloc", "flush_denormals", "threads_8", "int8"} & found.keys()
    assert 'torch.autocast("cuda", torch.bfloat16)' in found["autocast"].code
    assert "float16" in offered(**CNN, device="cuda")
    assert not {"tf32", "autocast"} & offered(**CNN, device="cuda", phase="train").keys()


def test_no_step_for_training_changes_the_weights_or_the_batch():
    traits = {"phase": "train", "is_training": True, "linear_share": 1, "has_torchao": True}
    traits |= {"optimizer": {"fused": None, "foreach": None}, "loader": LOADER, "data_share": 0.5}
    assert offered(**CNN, **traits, has_fast_bfloat16=True, cores=2, threads=2).keys() == {
        *(
            "threads_1",
            "workers_1",
            "workers_2",
            "prefetching",
            "persistent_workers",
            "flush_denormals",
            "autocast",
        ),
        *("fused_optimizer", "foreach_optimizer", "channels_last"),
        "compile",
    }


def test_what_is_in_effect_already_is_not_offered():
    found = offered(**CNN, is_channels_last=True, compiled_graphs=1, optimizer={"fused": True})
    assert not {"channels_last", "compile", "fused_optimizer"} & found.keys()


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        *(("fold_batch_norm", 1e-5), ("channels_last", 1e-5)),
        *(("autocast", 0.05), ("bfloat16", 0.05), ("int8", 0.05), ("int8_torchao", 0.05)),
    ],
)
def test_a_steps_lines_keep_the_output(name, tolerance):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(32, 16)
    model, x = nn.Sequential(*layers), torch.rand(4, 3, 4, 4)
    model(x)  # gives the batch norm statistics of its own
    tuned = copy.deepcopy(model.eval())
    more = {"has_fast_bfloat16": True, "has_torchao": True, "returns_a_tensor": True}
    exec(offered(**CNN, **more, linear_share=0.7)[name].code, {"torch": torch, "model": tuned})
    with torch.inference_mode():
        torch.testing.assert_close(tuned(x), model(x), atol=tolerance, rtol=tolerance)
        is_changed = str(tuned) != str(model) or not torch.equal(tuned(x), model(x))
    assert is_changed or not tuned[0].weight.is_contiguous()


def test_a_recipe_orders_its_lines_and_holds_one_step_of_a_group():
    steps = offered(**CNN, has_fast_bfloat16=True)
    recipe = Recipe().adding(steps["freezing"], steps["compile"], steps["autocast"])
    recipe = recipe.adding(steps["bfloat16"], steps["fold_batch_norm"])
    assert str(recipe) == "fold_batch_norm + bfloat16 + compile + freezing"
    assert str(recipe.without(steps["compile"])) == "fold_batch_norm + bfloat16"
