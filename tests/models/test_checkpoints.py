import argparse
import os

import pytest
import torch
import zoo

from torchbench_native import UsageError
from torchbench_native.spec import make_spec


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def built(checkpoint, **settings):
    loader = make_spec("zoo:Net", checkpoint=checkpoint, seed=5, **settings).loader()
    return loader.load(), {notice.code: notice.message for notice in loader.notices()}


def assert_has_the_weights(model):
    torch.testing.assert_close(model.state_dict(), zoo.net().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["state.pth", "legacy.pth", "weights.safetensors"])
def test_plain_files(name, model_file):
    model, notices = built(model_file(name))
    assert_has_the_weights(model)
    assert not notices


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
@pytest.mark.parametrize(
    ("nest", "prefix"),
    [("state_dict", "module."), ("model_state_dict", ""), ("model", "_orig_mod.module.")],
)
def test_a_training_checkpoint_runs_none_of_its_code(tmp_path, nest, prefix, options):
    weights = {prefix + key: value for key, value in zoo.net().state_dict().items()}
    foreign = {"args": argparse.Namespace(seen={1, 2}), "trap": Trap(str(tmp_path / "ran"))}
    torch.save({**foreign, "model": {"width": 16}, nest: weights}, tmp_path / "c.ckpt", **options)
    assert_has_the_weights(built(tmp_path / "c.ckpt")[0])
    assert not (tmp_path / "ran").exists()


def test_missing_and_unexpected_keys_are_named(tmp_path):
    weights = zoo.net().state_dict()
    weights["head.bias"] = weights.pop("last.bias")
    torch.save(weights, tmp_path / "c.pth")
    notices = built(tmp_path / "c.pth")[1]
    assert "last.bias" in notices["missing_keys"] and "head.bias" in notices["unexpected_keys"]


def test_a_pickled_module_needs_the_flag(model_file, tmp_path):
    torch.save({"model": zoo.net()}, tmp_path / "nested.pth")
    for path in (model_file("module.pth"), tmp_path / "nested.pth"):
        with pytest.raises(UsageError, match="--allow-pickle"):
            built(path)
        assert_has_the_weights(built(path, allow_pickle=True)[0])


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"epoch": 3}, "No state dict"),
        ({"w": torch.ones(1)}, "No key"),
        (zoo.Net(3).state_dict(), "size mismatch"),
    ],
)
def test_checkpoints_that_do_not_fit(tmp_path, saved, cause):
    torch.save(saved, tmp_path / "c.pth")
    with pytest.raises(UsageError, match=cause):
        built(tmp_path / "c.pth")
