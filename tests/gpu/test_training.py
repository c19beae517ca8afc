"""Training steps on a real device, against plain loops that wait only at their end."""

import copy
import time

import on_gpu
import pytest
import torch
from on_gpu import DEVICE
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchbench_native as tb

PARTS = ("data", "forward", "backward", "optimizer")
HOST_SECONDS = 0.008  # less than a spin on any GPU


def plain_loop_ns(step, steps=30):
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    began = time.perf_counter_ns()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - began) / steps


class HostThenDevice(nn.Module):
    """The host is busy first and the device afterwards, so only queued steps overlap the two."""

    def __init__(self, host_seconds):
        super().__init__()
        self.host_seconds, self.spin, self.layer = host_seconds, on_gpu.Spin(), nn.Linear(8, 4)

    def forward(self, x):
        time.sleep(self.host_seconds)
        return self.layer(self.spin(x))


def step_of(model, x):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step():
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@pytest.mark.parametrize("host_seconds", [HOST_SECONDS, 0.04], ids=["device-bound", "host-bound"])
@pytest.mark.parametrize("own_step", [False, True])
def test_a_step_takes_as_long_as_in_a_plain_loop(host_seconds, own_step):
    model, x = HostThenDevice(host_seconds).cuda(), torch.ones(2, 8, device="cuda")
    expected = plain_loop_ns(step_of(copy.deepcopy(model), x))
    given = (step_of(model, x),) if own_step else (model, x)
    result = tb.benchmark_training(*given, iterations=12, warmup=3)
    assert result.summary.n == 12
    assert result.summary.p50 == pytest.approx(expected, rel=0.1)
    parts = (result.benchmarks[0].phase(each).samples for each in PARTS)
    steps = result.benchmarks[0].phase("step").samples
    assert [sum(each) for each in zip(*parts, strict=True)] == pytest.approx(steps, rel=1e-3)


def test_both_sides_of_a_comparison_are_queued():
    """The host's time is hidden behind the device's, so the two are equally fast."""
    models = [HostThenDevice(seconds).cuda() for seconds in (0, HOST_SECONDS)]
    x = torch.ones(2, 8, device="cuda")
    result = tb.compare(*models, inputs=x, phase="train", iterations=12, warmup=3)
    assert result.comparisons[0].ratio == pytest.approx(1, abs=0.1)


def test_a_loader_that_keeps_up_with_the_device_costs_nothing():
    class Slow(TensorDataset):
        def __getitem__(self, index):
            time.sleep(HOST_SECONDS)
            return super().__getitem__(index)

    model = HostThenDevice(0).cuda()
    expected = plain_loop_ns(step_of(copy.deepcopy(model), torch.ones(1, 8, device="cuda")))
    data = DataLoader(Slow(torch.ones(999, 8), torch.ones(999, dtype=torch.int64)), pin_memory=True)
    result = tb.benchmark_training(model, data, iterations=12, warmup=3)
    assert result.summary.p50 == pytest.approx(expected, rel=0.1)
    assert result.benchmarks[0].metrics["data_share"] < 0.1


def test_work_on_another_stream_is_not_missed():
    model, x = HostThenDevice(0).cuda(), torch.ones(2, 8, device="cuda")
    plain, stream = step_of(model, x), torch.cuda.Stream()

    def step():
        with torch.cuda.stream(stream):
            plain()

    expected = plain_loop_ns(step)
    result = tb.benchmark_training(step, iterations=12, warmup=3)
    assert result.summary.p50 == pytest.approx(expected, rel=0.15)


@pytest.mark.any_device
def test_each_shape_keeps_its_own_samples():
    class ByLength(nn.Linear):
        def forward(self, x):
            time.sleep(0.02 * (len(x) - 1))
            return super().forward(x)

    result = tb.benchmark_training(ByLength(8, 4), "1..2x8", 12, warmup=2, device=DEVICE)
    short, long = (each["p50_ns"] for each in result.benchmarks[0].metrics["shapes"])
    assert short < 10e6 < long
