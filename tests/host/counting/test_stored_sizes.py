"""Weights that are not plain tensors have their true count and bytes, once."""

import pytest
import tiny_models
import torch
from torch import nn
from torch.ao.quantization import quantize_dynamic

import torchbench_native as tb


def sizes(model, x, **settings):
    counts = tb.count(model, x, **settings).counts
    assert not counts.uncounted
    return counts.parameters, counts.parameter_bytes


def tied():
    model = nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 50, bias=False))
    model[1].weight = model[0].weight
    return model, torch.ones(1, 3, dtype=torch.long)


@pytest.mark.parametrize(
    "config", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"]
)
def test_torchao(config):
    from torchao import quantization

    model, x = nn.Sequential(nn.Linear(64, 32, bias=False)), torch.randn(32, 64)
    quantization.quantize_(model, getattr(quantization, config)())
    count, size = sizes(model, x)
    assert count == 2048 and 2048 < size <= 2048 + 32 * 12  # a scale and a zero for each row
    assert tb.count(model, x).counts.macs == 32 * 2048
    assert tb.benchmark(model, x, 2).summary.n == 2 and tb.profile(model, x, 2).layers()


@pytest.mark.parametrize(("dtype", "size"), [(torch.qint8, 1), (torch.float16, 2)])
def test_packed(dtype, size):
    model = quantize_dynamic(nn.Sequential(nn.Linear(64, 32, bias=False)), dtype=dtype)
    assert sizes(model, torch.randn(1, 64)) == (2048, 2048 * size)


def test_prepacked():
    from torch.utils.mkldnn import to_mkldnn

    model = to_mkldnn(nn.Sequential(nn.Linear(64, 32)).eval())
    assert sizes(model, torch.randn(1, 64)) == (2080, 4 * 2080)


@pytest.mark.parametrize(("layout", "size"), [("coo", 10 * 20), ("csr", 11 * 8 + 10 * 12)])
def test_sparse(layout, size):
    model = nn.ReLU()
    model.weight = nn.Parameter(getattr(torch.eye(10), f"to_sparse_{layout}")())
    assert sizes(model, torch.randn(2)) == (100, size)
    assert tb.benchmark(model, torch.randn(2), 2).summary.n == 2


@pytest.mark.parametrize("device", [None, "meta"])
def test_tied(device):
    assert sizes(*tied(), device=device) == (200, 800)
    model = nn.Sequential(nn.Linear(3, 5, bias=False), nn.Linear(5, 3, bias=False))
    model[1].weight = nn.Parameter(model[0].weight.data.t())
    assert sizes(model, torch.randn(1, 3)) == (15, 60)


@pytest.mark.parametrize("where", ["disk", "cpu"])
def test_offloaded(where, tmp_path):
    import accelerate

    model, x = tied()
    if where == "disk":  # where only transformers still knows what was tied
        model = tiny_models.FAMILIES["gpt2"]().eval()
    before = sizes(model, x), tb.count(model, x).counts.macs, model(x)[0]
    folder = [tmp_path] if where == "disk" else []
    getattr(accelerate, f"{where}_offload")(model, *folder, execution_device="cpu")
    assert (sizes(model, x), tb.count(model, x).counts.macs) == before[:2]
    assert tb.benchmark(model, x, 2).summary.n == 2 and tb.profile(model, x, 2).layers()
    assert torch.equal(model(x)[0], before[2])


def test_lazy():
    model, x = nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d()), torch.randn(2, 5, 4)
    assert sizes(model, x) == (39, 156)
    assert tb.benchmark(model, x, 2).summary.n == 2 and tb.profile(model, x, 2).layers()
    assert tb.benchmark(model, x, 2, train=True).summary.n == 2
    assert model[0].has_uninitialized_params()


def test_half_precision_is_seen_in_scripted_and_recurrent_layers():
    linear, lstm = (
        quantize_dynamic(nn.Sequential(layer), dtype=torch.float16)
        for layer in (nn.Linear(8, 4, bias=False), nn.LSTM(8, 4))
    )
    assert sizes(torch.jit._script.script(linear), torch.randn(1, 8)) == (32, 64)
    assert sizes(lstm, torch.randn(1, 1, 8)) == (192 + 32, 2 * 192 + 4 * 32)


def test_layers_that_share_packed_weights():
    model = quantize_dynamic(nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(2))))
    model[1]._packed_params._packed_params = model[0]._packed_params._packed_params
    assert sizes(model, torch.randn(1, 8)) == (64, 64)


@pytest.mark.skipif(not hasattr(torch.jit, "optimize_for_inference"), reason="this torch lacks it")
def test_a_weight_that_optimize_for_inference_transposed_is_counted_once():
    model = torch.nn.Sequential(torch.nn.Linear(4, 5)).eval()
    optimised = torch.jit.optimize_for_inference(torch.jit.script(model))
    assert tb.count(optimised, torch.randn(1, 4)).counts.parameters == 4 * 5 + 5
