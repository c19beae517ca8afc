import numpy
import pytest
import torch
from scipy.spatial import distance
from torch import nn

from torchbench_native.host.observers.formats.agreement import metrics_for
from torchbench_native.stats import channels

HEAD = nn.Sequential(nn.Linear(4, 6))
BODY = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6))


def score(ours, theirs, mask=None, kind=None, name="output"):
    (metric,) = metrics_for([[ours]], [name], None, kind)
    return metric.score(*(metric.essence([each], mask) for each in (ours, theirs)))


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("shapes", "module", "judged"),
    [
        ({"last_hidden_state": (1, 5, 6), "pooler_output": (1, 6)}, None, {"cosine": [0, 1]}),
        ({"start_logits": (1, 5), "end_logits": (1, 5)}, None, {"top1": [0, 1]}),
        ({"logits": (1, 9, 5), "pred_boxes": (1, 9, 4)}, None, {"top1": [0], "relative": [1]}),
        ({"logits": (1, 1)}, None, {"relative": [0]}),
        ({"output": (1, 6)}, HEAD, {"top1": [0]}),
        ({"output": (1, 6)}, BODY, {"cosine": [0]}),
        ({"output": (1, 3, 8, 8)}, HEAD, {"relative": [0]}),
    ],
)
def test_every_output_gets_a_metric_that_fits(shapes, module, judged):
    outputs = [torch.full(each, 3.0) for each in shapes.values()]
    metrics = metrics_for([outputs], [*shapes], module, None)
    assert {each.kind: each.outputs for each in metrics} == judged


def test_logits_that_always_give_one_class_are_judged_by_their_values():
    samples = [[torch.tensor([[9.0, each]])] for each in range(5)]
    assert metrics_for(samples, ["logits"], None, None)[0].kind == "relative"


def test_the_metrics_leave_padding_out():
    ours, theirs = random(2, 1, 5, 6)
    mask, (a, b) = torch.tensor([[1, 1, 1, 0, 0]]), (each[0, :3].numpy() for each in (ours, theirs))
    cosine = 1 - distance.cosine(a.mean(0), b.mean(0))
    assert score(ours, theirs, mask, "cosine") == pytest.approx(cosine, abs=1e-6)
    assert score(ours, theirs, mask, "top1") == numpy.mean(a.argmax(1) == b.argmax(1))
    assert score(ours, 1.25 * ours, mask, "relative") == pytest.approx(0.75)


@pytest.mark.parametrize("kind", ["cosine", "relative", "top1"])
def test_nan_agrees_with_nothing(kind):
    ours = torch.ones(1, 3)
    assert score(ours, ours * torch.nan, kind=kind) == 0


@pytest.mark.parametrize("anchors", [1, 3, 500])
@pytest.mark.parametrize("channels_first", [True, False])
def test_lost_scores_show_beside_boxes(anchors, channels_first):
    sizes = torch.tensor([640.0] * 4 + [1.0] * 3)
    right = (0.5 + 0.1 * random(1, anchors, 7)) * sizes
    wrong = right * (sizes > 1)
    if channels_first:
        right, wrong = right.mT, wrong.mT
    assert score(right, wrong) == 0
    assert channels.largest_relative_error(right.numpy(), wrong.numpy()) > 0.8


@pytest.mark.parametrize(
    "output",
    [
        random(1, 1000),
        random(1, 1000) + 0.01 * random(33, 1000)[1:],  # like logits on inputs of noise
        (random(4, 64, 7, 7) - 0.06 * torch.arange(64).view(-1, 1, 1)).relu(),
        (5 * random(16, 100)).softmax(1),
    ],
)
def test_values_that_are_only_close_to_zero_share_the_tensors_scale(output):
    right = output.double().numpy()
    error = channels.largest_relative_error(right, right + 1e-4 * abs(right).max())
    assert error == pytest.approx(1e-4)
