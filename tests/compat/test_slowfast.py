import os
from types import SimpleNamespace as Node

import pytest
import torch
from slowfast_job import add_ranks
from torch import nn

from torchbench_native.compat import slowfast


def config(arch="slowfast", detection=False):
    return Node(
        DATA=Node(NUM_FRAMES=8, TRAIN_CROP_SIZE=4, TEST_CROP_SIZE=6),
        MODEL=Node(ARCH=arch, MULTI_PATHWAY_ARCH=["slowfast"]),
        SLOWFAST=Node(ALPHA=4),
        DETECTION=Node(ENABLE=detection),
        NUM_GPUS=0,
    )


class Pathways(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv3d(3, 5, 1), nn.BatchNorm3d(5)

    def forward(self, pathways, boxes=None):
        self.seen = [each.size(2) for each in pathways], boxes is not None and boxes.tolist()
        return [self.norm(self.conv(each)) for each in pathways]


def test_model_stats(capsys):
    model = Pathways()
    assert slowfast.get_model_stats(model, config(), "flop", True) == 10 * 16 * 15 / 1e9
    assert model.seen == ([2, 8], False) and model.training
    assert (
        slowfast.get_model_stats(model, config("i3d", True), "activation", False)
        == 8 * 36 * 5 / 1e6
    )
    assert model.seen == ([8], [[0, 0, 1, 0, 1]])
    slowfast.log_model_info(model, config())
    assert "Params: 30\nMem: " in capsys.readouterr().out


def test_memory():
    used, total = slowfast.cpu_mem_usage()
    assert total == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    assert 0 < used < total and (torch.cuda.is_available() or slowfast.gpu_mem_usage() == 0)


def test_nan_losses():
    slowfast.check_nan_losses(torch.tensor(float("inf")))
    for loss in (float("nan"), torch.tensor([1, float("nan")])):
        with pytest.raises(RuntimeError, match="NaN"):
            slowfast.check_nan_losses(loss)


def test_batch_norm_helpers():
    class SubBatchNorm3d(nn.Module):
        def aggregate_stats(self):
            self.aggregated = True

    model = nn.Sequential(nn.BatchNorm3d(1), nn.BatchNorm2d(1), nn.Sequential(SubBatchNorm3d()))
    slowfast.frozen_bn_stats(model)
    assert [layer.training for layer in model] == [False, True, True]
    assert slowfast.aggregate_sub_bn_stats(model) == 1 and model[2][0].aggregated


@pytest.mark.parametrize(
    ("schedule", "expected"), [(None, [3, 7, 11, 13]), ([[0, 4], [1, 11]], [0, 3, 6, 10, 11, 13])]
)
def test_eval_epochs(schedule, expected):
    cfg = Node(SOLVER=Node(MAX_EPOCH=14), TRAIN=Node(EVAL_PERIOD=4), MULTIGRID=Node(EVAL_FREQ=2))
    assert [
        epoch for epoch in range(14) if slowfast.is_eval_epoch(cfg, epoch, schedule)
    ] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_class_names(tmp_path, encoding):
    texts = ('{"run": 2, "sit": 0}', '{"move": ["run", "fly"]}', "run\r\nfly\r\n\r\nsit \r\n")
    paths = [tmp_path / str(index) for index in range(3)]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode(encoding))
    assert slowfast.get_class_names(*paths) == (["sit", None, "run"], {"move": [2]}, [2, 0])
    assert slowfast.get_class_names(paths[0])[1:] == (None, None)


def test_launch_job(tmp_path):
    called = []
    slowfast.launch_job(Node(NUM_GPUS=1), "", lambda cfg: called.append(cfg.NUM_GPUS))
    assert called == [1]
    cfg = Node(NUM_GPUS=2, NUM_SHARDS=1, SHARD_ID=0, DIST_BACKEND="gloo", OUT=str(tmp_path))
    slowfast.launch_job(cfg, (tmp_path / "store").as_uri(), add_ranks)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["3", "3"]
