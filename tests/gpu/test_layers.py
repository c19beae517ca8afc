import json
from pathlib import Path

import on_gpu
import pytest
import torch
from layered import FORMS, Calls, Tangle, by_path, ones
from on_gpu import SPIN_NS
from torch import nn

import torchbench_native as tb


def attend(x):
    return nn.functional.scaled_dot_product_attention(x, x, x)


LAYERS = {
    "convolution": (nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8)), (2, 4, 9, 9)),
    "depthwise": (nn.Conv2d(4, 4, 3, groups=4), (2, 4, 9, 9)),
    "transposed": (nn.ConvTranspose3d(4, 2, 3), (2, 4, 5, 5, 5)),
    "lstm": (nn.LSTM(8, 16, 2, bidirectional=True), (5, 2, 8)),
    "gru": (nn.GRU(8, 16), (5, 2, 8)),
    "cell": (nn.LSTMCell(8, 16), (2, 8)),
    "attention": (nn.Sequential(nn.Linear(64, 64), Calls(attend)), (2, 4, 16, 64)),
    "encoder": (nn.TransformerEncoderLayer(64, 4, 32, batch_first=True), (2, 16, 64)),
}


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", LAYERS)
def test_counts_are_those_of_the_cpu(name, dtype, train):
    layer, shape = LAYERS[name]
    there = tb.count(layer, ones(shape), device="cuda", dtype=dtype, train=train).counts
    assert there.uncounted == [] and there.data_dependent == []
    if train and name in ("lstm", "gru"):  # a fused kernel's backward pass is twice its forward
        assert there.macs == 3 * tb.count(layer, ones(shape)).counts.macs
    else:
        assert there.macs == tb.count(layer, ones(shape), train=train).counts.macs


@pytest.mark.parametrize("train", [False, True])
def test_device_time_goes_to_the_module_that_queued_it(train):
    rows = by_path(tb.profile(on_gpu.Stages(), "2x8", 9, device="cuda", train=train))
    assert rows["slow"].self_ns < SPIN_NS < rows["slow"].device_self_ns
    assert rows["last"].device_self_ns < SPIN_NS
    own = sum(row.device_self_ns for row in rows.values())
    assert own == pytest.approx(rows[""].device_total_ns)


def test_a_profiler_round_a_loop():
    model = on_gpu.Stages().cuda()
    with tb.Profiler(model) as profiler:
        for _ in range(6):
            model(torch.ones(2, 8, device="cuda"))
    assert by_path(profiler.result)["slow"].device_self_ns > SPIN_NS
    assert profiler.result.summary.p50 > SPIN_NS


@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_the_same_rows(form):
    x = ones(3, 4).cuda()
    rows = by_path(tb.profile(FORMS[form](Tangle().eval().cuda(), x), x, 4))
    assert rows["down.1.linear"].macs == 2 * 3 * 4 * 4
    assert rows["down.1.linear"].device_self_ns > 0


def test_memory_is_the_devices():
    x = torch.ones(1 << 20, device="cuda")
    rows = by_path(tb.profile(nn.Sequential(nn.ReLU(), Calls(lambda x: (x + 1) * 2)), x, 4))
    assert (rows["0"].allocated_bytes, rows["1"].peak_bytes) == (x.nbytes, 2 * x.nbytes)
    assert rows[""].peak_bytes == 3 * x.nbytes


def test_a_trace_has_the_kernels(tmp_path):
    result = tb.trace(nn.Linear(512, 512), "512x512", tmp_path, device="cuda")
    (path,) = result.benchmarks[0].metrics["traces"]
    events = json.loads(Path(path).read_text())["traceEvents"]
    kernels = [each["dur"] for each in events if each.get("cat") == "kernel"]
    assert by_path(result)["aten::linear"].device_self_ns >= 0.99e3 * sum(kernels) / 3 > 0
    assert result.benchmarks[0].phase("step").summary.n == 3
