"""Training steps on a simulated accelerator, whose queue runs on after the host has returned."""

import contextlib
import time
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import torchbench_native as tb
from torchbench_native._native import sample_buffer
from torchbench_native.host.devices import accelerators
from torchbench_native.host.workloads.train.clock import StepClock
from torchbench_native.host.workloads.train.pipeline import Pipeline

MS = 1e6


class Queue:
    """One stream. The clock is simulated too, so its times are exact."""

    def __init__(self):
        self.host_ns = self.idle_at = 0

    def launch(self, nanoseconds):
        self.idle_at = max(self.idle_at, self.host_ns) + nanoseconds

    def event(self, *_):
        self.launch(0)
        return SimpleNamespace(at=(at := self.idle_at), elapsed_time=lambda e: (e.at - at) / MS)


@pytest.fixture
def queue(monkeypatch):
    made = Queue()
    monkeypatch.setattr(StepClock, "_event", made.event)
    return made


@pytest.fixture
def accelerator(queue, monkeypatch):
    """Every call is seen to use it. The device is idle whenever a block starts."""
    backend = SimpleNamespace(synchronize=int)
    monkeypatch.setattr(torch, "get_device_module", lambda _: backend)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(accelerators.DeviceUseDetector, "wait", lambda _: [torch.device("cpu", 1)])
    monkeypatch.setattr(accelerators.core, "event_timer", lambda *_: None)

    def wait(_):
        queue.host_ns = max(queue.host_ns, queue.idle_at)

    monkeypatch.setattr(accelerators.Accelerator, "start_calls", wait)


@pytest.mark.usefixtures("accelerator")
@pytest.mark.parametrize(("host", "device"), [(1000, 3000), (3000, 1000)])
def test_a_step_takes_as_long_as_the_slower_of_host_and_device(queue, host, device):
    class Model(nn.Linear):
        def forward(self, x):
            queue.host_ns += host * MS
            queue.launch(device * MS)
            return super().forward(x)

    (found,) = tb.benchmark_training(Model(4, 2), "2x4", iterations=5, warmup=1).benchmarks
    for phase in ("step", "forward"):
        assert found.phase(phase).samples == pytest.approx([max(host, device) * MS] * 5)


@pytest.mark.usefixtures("accelerator")
def test_the_step_that_fills_the_queue_uses_up_no_shape(queue):
    class Model(nn.Linear):
        def forward(self, x):
            queue.launch(len(x) * 1000 * MS)
            return super().forward(x)

    result = tb.benchmark_training(Model(4, 2), "1..3x4", iterations=9, warmup=3)
    times = [each["p50_ns"] for each in result.benchmarks[0].metrics["shapes"]]
    assert times == pytest.approx([1000 * MS, 2000 * MS, 3000 * MS])


def test_work_that_the_events_miss_is_shared_among_the_steps(queue):
    """The host takes 1 ms a step, and another stream 10 ms. A sample has two steps."""
    clock, buffer = StepClock(), bytearray(sample_buffer.BUFFER_BYTES)
    pipeline = Pipeline(clock, torch.device("cpu"), 3, 2, time.monotonic)

    def step():
        clock.begin("forward")
        queue.host_ns += MS

    for _ in range(pipeline.steps):
        pipeline.run(step)
    buffer[0] = 1
    sample_buffer.lengthen_last_sample(buffer, int(7 * 10 * MS))
    pipeline.write_samples(buffer)
    assert sample_buffer.read_samples(buffer, 2)["elapsed"] == pytest.approx([10 * MS] * 3)
