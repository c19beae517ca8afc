import numpy
import pytest
import torch
from scipy.spatial import distance
from torch import nn

from torchbench_native.host.analysis.agreement import figure_for

HEAD = nn.Sequential(nn.Linear(4, 6))
BODY = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6))


def score(figure, ours, theirs, mask=None):
    return figure.score(*(figure.essence([each], mask) for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("shapes", "module", "kind", "judged"),
    [
        ({"last_hidden_state": (1, 5, 6), "pooler_output": (1, 6)}, None, "cosine", [0]),
        ({"token_embeddings": (1, 5, 6), "sentence_embedding": (1, 6)}, None, "cosine", [1]),
        ({"start_logits": (1, 5), "end_logits": (1, 5)}, None, "top1", [0, 1]),
        ({"logits": (1, 1)}, None, "relative", [0]),
        ({"output": (1, 6)}, HEAD, "top1", [0]),
        ({"output": (1, 6)}, BODY, "cosine", [0]),
        ({"output": (1, 3, 8, 8)}, HEAD, "relative", [0]),
    ],
)
def test_the_figure_fits_the_output(shapes, module, kind, judged):
    figure = figure_for(
        [torch.full(each, 3.0) for each in shapes.values()], [*shapes], module, None
    )
    assert (figure.kind, figure.outputs) == (kind, judged)


def test_the_figures_leave_padding_out():
    ours, theirs = torch.randn(2, 1, 5, 6, generator=torch.Generator().manual_seed(0))
    mask, (a, b) = torch.tensor([[1, 1, 1, 0, 0]]), (each[0, :3].numpy() for each in (ours, theirs))
    expected = {
        "cosine": 1 - distance.cosine(a.mean(0), b.mean(0)),
        "top1": numpy.mean(a.argmax(1) == b.argmax(1)),
    }
    for kind, value in expected.items():
        figure = figure_for([ours], ["output"], None, kind)
        assert score(figure, ours, theirs, mask) == pytest.approx(value, abs=1e-6)
    figure = figure_for([ours], ["output"], None, "relative")
    assert score(figure, ours, 1.25 * ours, mask) == pytest.approx(0.75)


@pytest.mark.parametrize("kind", ["cosine", "relative"])
def test_nan_agrees_with_nothing(kind):
    ours = torch.ones(1, 3)
    assert score(figure_for([ours], ["output"], None, kind), ours, ours * torch.nan) == 0
