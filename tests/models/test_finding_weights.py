"""A checkpoint's state dict is found by what fits the model."""

import json
import pickle
import re

import pytest
import torch
import torch.distributed.checkpoint as distributed
from torch import nn

import torchbench_native as tb


def net():
    return nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 1))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


OURS, OTHER = net().state_dict(), net().state_dict()
UNFIT = nn.Sequential(nn.Linear(9, 9), nn.Linear(9, 9)).state_dict()


def loaded(path, **settings):
    notices = tb.load_weights(model := net(), path, **settings)
    assert all(map(torch.equal, model.state_dict().values(), OURS.values()))
    return " ".join(each.message + each.advice for each in notices)


@pytest.mark.parametrize(
    ("saved", "told"),
    [
        ({"nets": [{"generator": OURS}], "model": UNFIT}, "'nets.0.generator'"),
        ({"step": torch.ones(1), "ema": prefixed("module.", OURS)}, "'ema'"),
        (prefixed("critic.", UNFIT) | prefixed("actor.", OURS), "'actor'"),
        (prefixed("ema.", OTHER) | prefixed("model.", OURS), "'model' of .*can choose ema"),
        ({"last": OURS, "best": OURS}, "'last'"),
        ({key: {name[2:]: OURS[name] for name in OURS if name[0] == key} for key in "01"}, "^$"),
        ({key.replace("1.", "1._orig_mod."): value for key, value in OURS.items()}, "^$"),
        ({"ema": OTHER, "model": OURS}, "'model' of .*--checkpoint-key can choose ema"),
    ],
)
def test_any_key_or_depth(tmp_path, saved, told):
    torch.save(saved, tmp_path / "a.pt")
    assert re.search(told, loaded(tmp_path / "a.pt"))


@pytest.mark.parametrize(
    "saved", [{"g": OTHER, "g_ema": OURS}, prefixed("g.", OTHER) | prefixed("g_ema.", OURS)]
)
def test_where_two_fit_the_key_chooses(tmp_path, saved):
    torch.save(saved, path := tmp_path / "a.pt")
    with pytest.raises(tb.UsageError, match=r"fit the model: g, g_ema\. .*--checkpoint-key"):
        loaded(path)
    with pytest.raises(tb.UsageError, match="These fit the model: g, g_ema"):
        loaded(path, checkpoint_key="ema")
    assert not loaded(path, checkpoint_key="g_ema")  # a choice that was asked for gets no notice


def test_shards_by_their_index_or_their_folder(tmp_path):
    places = {key: f"part-{key[0]}.bin" for key in OURS}
    for name in set(places.values()):
        torch.save({key: OURS[key] for key in OURS if places[key] == name}, tmp_path / name)
    (index := tmp_path / "net.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert loaded(index) == loaded(tmp_path) == ""


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_distributed_checkpoint_runs_none_of_its_code(tmp_path):
    distributed.save({"app": {"model": OURS, "step": 3}}, checkpoint_id=tmp_path, no_dist=True)
    metadata = pickle.loads((tmp_path / ".metadata").read_bytes())
    metadata.planner_data = Runs(tmp_path / "ran")
    (tmp_path / ".metadata").write_bytes(pickle.dumps(metadata))
    assert "keys" not in loaded(tmp_path) and not (tmp_path / "ran").exists()


def test_a_tied_weight_that_is_stored_once_is_not_missing(tmp_path):
    model = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 5))
    model[1].weight = model[0].weight
    torch.save({"0.weight": torch.ones(5, 2)}, tmp_path / "a.pt")
    (notice,) = tb.load_weights(model, tmp_path / "a.pt")
    assert notice.message.endswith("lacks keys: 1.bias.") and model[1].weight.sum() == 10


def test_a_quantised_or_parallel_model_takes_its_weights(tmp_path):
    source, target = (torch.ao.quantization.quantize_dynamic(net()) for _ in range(2))
    torch.save({"model": nn.ModuleDict({"module": source}).state_dict()}, tmp_path / "a.pt")
    assert not tb.load_weights(target, tmp_path / "a.pt")
    assert torch.equal(target(torch.ones(1, 3)), source(torch.ones(1, 3)))
    torch.save(OURS, tmp_path / "a.pt")
    assert not tb.load_weights(parallel := nn.DataParallel(net()), tmp_path / "a.pt")
    assert torch.equal(parallel.module[0].weight.cpu(), OURS["0.weight"])


def test_a_usual_key_that_lacks_a_little_is_still_the_model(tmp_path):
    torch.save({"model": dict([*OURS.items()][:3]), "grads": OTHER}, tmp_path / "a.pt")
    tb.load_weights(model := net(), tmp_path / "a.pt")
    assert torch.equal(model[0].weight, OURS["0.weight"])
