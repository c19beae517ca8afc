"""The Python side of device timing. tests/cpp/event_timer_test.cpp covers events and waiting."""

import contextlib
from types import SimpleNamespace

import pytest
import torch

from torchbench_native import benchmark
from torchbench_native.measure import devices

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_peak_memory_and_the_flush_buffer_with_a_fake_backend(monkeypatch):
    peaks = iter([1500, 1200])
    backend = SimpleNamespace(
        get_device_properties=lambda _: SimpleNamespace(name="Fake 9000", L2_cache_size=64),
        memory_allocated=lambda _: 1000,
        max_memory_allocated=lambda _: next(peaks),
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: backend)
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: contextlib.nullcontext())
    device = devices.Accelerator(torch.device("cpu", 0), True, contextlib.ExitStack())
    for _ in range(2):
        device.start_block()
        device.end_block()
    device._scratch.fill_(1)
    device.flush_l2()
    assert (device.name, device.peak_bytes) == ("Fake 9000", 500)
    assert device._scratch.tolist() == [0] * 128


@needs_gpu
def test_a_sample_waits_for_the_device():
    x = torch.randn(4096, 4096, device="cuda")
    measured = benchmark(torch.matmul, (x, x), 10, flush_l2=True).benchmarks[0]
    whole, host, device = (series.summary.p50 for series in measured.series)
    assert host < device / 2 and device <= whole * 1.05
    assert measured.metrics["peak_device_bytes"] >= x.nbytes


@needs_gpu
def test_a_cpu_model_is_moved_as_a_copy():
    model = torch.nn.Linear(8, 8)
    state = torch.cuda.get_rng_state()
    result = benchmark(model, torch.ones(1, 8), 3, device="cuda")
    assert result.benchmarks[0].phase("forward_device").summary.n == 3
    assert model.weight.device.type == "cpu" and torch.equal(torch.cuda.get_rng_state(), state)
