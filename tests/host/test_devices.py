"""The Python side of device timing. tests/cpp/event_timer_test.cpp covers events and waiting."""

import contextlib
import time
from types import SimpleNamespace

import pytest
import torch
from simulation import codes

from torchbench_native import UsageError, benchmark
from torchbench_native.host import devices


@pytest.fixture
def backend(monkeypatch):
    fake = SimpleNamespace(
        get_device_properties=lambda _: SimpleNamespace(name="Fake 9000", L2_cache_size=64)
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: fake)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)  # a real one
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: contextlib.nullcontext())
    return fake


def test_peak_memory_and_the_flush_buffer(backend):
    peaks = iter([9000, 1500, 1200])
    backend.memory_allocated, backend.max_memory_allocated = lambda _: 1000, lambda _: next(peaks)
    device = devices.Accelerator(torch.device("cpu", 0), [], True, contextlib.ExitStack())
    seen = []
    for _ in range(3):
        device.start_calls()
        device.end_calls()
        seen.append(device.peak_bytes)
    device._scratch.fill_(1)
    device.flush_l2()
    assert (device.name, seen) == ("Fake 9000", [8000, 500, 500])
    assert device._scratch.tolist() == [0] * 128


@pytest.mark.parametrize("quiet_calls", [0, 1])
def test_a_device_that_only_the_calls_show_is_followed(backend, monkeypatch, quiet_calls):
    calls = []

    def wait(_):
        time.sleep(0.02)
        return [torch.device("cpu", 0)] * (len(calls) > quiet_calls)

    monkeypatch.setattr(devices.DeviceUseDetector, "wait", wait)
    monkeypatch.setattr(devices.core, "event_timer", lambda *_: None)
    result = benchmark(lambda: calls.append(1), iterations=2, warmup=0)
    assert result.benchmarks[0].series[0].samples[quiet_calls] > 20e6
    assert result.benchmarks[0].settings["device_name"] == "Fake 9000"
    assert ("late_device" in codes(result)) == bool(quiet_calls)


def test_the_detector_touches_only_devices_that_hold_tensors(backend, monkeypatch):
    books = [{"allocated_bytes.all.current": held} for held in (0, 512, 512, 0)]
    asked, waited = [], []

    def stream(device):
        asked.append(device.index)
        return SimpleNamespace(synchronize=int, query=lambda: device.index != 2)

    for name, fake in {
        "current_accelerator": lambda: torch.device("cuda"),
        "device_count": lambda: len(books),
        "memory_stats": books.__getitem__,
        "current_stream": stream,
        "synchronize": lambda device: waited.append(device.index),
    }.items():
        monkeypatch.setattr(torch.accelerator, name, fake)
    detector = devices.DeviceUseDetector()
    books[3]["allocation.all.allocated"] = 1
    detector.glance()
    assert [device.index for device in detector.wait()] == waited == [2, 3]
    assert asked == [1, 2]


def test_a_flatbuffer_is_not_said_to_be_on_a_device(model_file):
    with pytest.raises(UsageError, match="cannot be moved to cuda"):
        benchmark(model_file("flat.ff"), "2x8", device="cuda")
