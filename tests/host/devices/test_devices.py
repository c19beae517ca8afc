"""The Python side of device timing. tests/cpp/event_timer_test.cpp covers events and waiting."""

import contextlib
import re
import time
from types import SimpleNamespace

import pytest
import torch
import zoo
from simulation import codes
from torch.jit._freeze import freeze
from torch.jit._trace import trace

from torchbench_native import UsageError, Variant, benchmark, compare, show
from torchbench_native.host import precision
from torchbench_native.host.devices import accelerators, kernel_time
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.runnable import Runnable
from torchbench_native.processes import sampler
from torchbench_native.results.contents import tolerance_for
from torchbench_native.workflows.device_check import DeviceCheck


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
    device = accelerators.Accelerator(torch.device("cpu", 0), [], True, contextlib.ExitStack())
    seen = []
    for _ in range(3):
        device.start_calls()
        device.end_calls()
        seen.append(device.memory()["peak_device_bytes"])
    device._scratch.fill_(1)
    device.flush_l2()
    assert (device.name, seen) == ("Fake 9000", [8000, 500, 500])
    assert device._scratch.tolist() == [0] * 128
    backend.max_memory_reserved, backend.mem_get_info = lambda _: 2048, lambda _: (7000, 10_000)
    assert [*device.memory().values()] == [500, 1500, 2048, 3000]


@pytest.fixture
def second_device(backend, monkeypatch):
    """Every call is seen to use it, and its events are as far apart as the call is long."""
    read = sampler.read_samples

    def with_events(*args):
        return (columns := read(*args)) | {"device": columns["elapsed"]}

    @contextlib.contextmanager
    def make_current(index):
        before, backend.current = backend.current, index
        yield
        backend.current = before

    backend.current, backend.device, backend.synchronize = 0, make_current, int
    monkeypatch.setattr(accelerators.DeviceUseDetector, "wait", lambda _: [torch.device("cpu", 1)])
    monkeypatch.setattr(accelerators.core, "event_timer", lambda *_: None)
    monkeypatch.setattr(sampler, "read_samples", with_events)
    return backend


def test_a_call_that_is_bound_by_launches(second_device, monkeypatch, capsys):
    seen = []
    monkeypatch.setattr(kernel_time.KernelTimer, "with_the_stream_held", lambda *_: 1e6)
    result = benchmark(
        lambda: (seen.append(second_device.current), time.sleep(0.004)), iterations=3
    )
    metrics = result.benchmarks[0].metrics
    assert metrics["graph_gain"] == pytest.approx(result.summary.p50 / 1e6)
    assert 0 < metrics["pipelined_calls_per_second"] <= 250
    assert (seen[-1], second_device.current) == (1, 0)
    show(result)
    assert "launch-bound" in capsys.readouterr().out


def test_a_frozen_model_shows_its_device_in_its_constants():
    traced = trace(torch.nn.Linear(8, 8, device="meta").eval(), torch.ones(1, 8, device="meta"))
    with pytest.raises(UsageError, match="on the meta device"):
        benchmark(freeze(traced, optimize_numerics=False), "1x8")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would be loaded")
@pytest.mark.parametrize(
    ("device", "said"), [(None, "sees no such device"), ("cpu", "cannot run on cpu")]
)
def test_a_package_names_its_device(model_file, tmp_path, device, said):
    def for_cuda(name, data):
        return data.replace(b'"cpu"', b'"cuda"') if name.endswith("metadata.json") else data

    (path := tmp_path / "a.pt2").write_bytes(zoo.rewritten(model_file("aoti.pt2"), for_cuda))
    with pytest.raises(UsageError, match=f"compiled for cuda, and .*{said}"):
        benchmark(path, device=device)


def test_tf32_sets_the_tolerance_only_where_it_is_used(monkeypatch):
    def found(module, capability=(8, 0)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        model = Runnable(module, "", [], [], module=module)
        return precision.settings(torch.device("cuda"), model, Arguments((), {}), None)

    convolution = torch.nn.Conv2d(1, 1, 1)
    assert found(convolution)["tf32"] == "convolutions"  # torch's default
    assert tolerance_for(found(convolution)) > 2.4e-3  # what right forms of ResNet-50 reach
    assert tolerance_for(found(torch.nn.Linear(2, 2))) == 1e-3
    assert tolerance_for(found(convolution, (7, 5))) == 1e-3


class Rounded(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1 + self.error)


def test_outputs_may_differ_as_far_as_the_more_precise_side_rounds():
    def model(dtype, error):
        torch.manual_seed(0)
        (made := Rounded(8, 8, dtype=dtype)).error = error
        return Variant(made, dtype=str(dtype).removeprefix("torch."))

    def differ(*both):
        return "outputs_differ" in codes(compare(*both, inputs="4x8", iterations=2))

    assert not differ(model(torch.bfloat16, 0), model(torch.bfloat16, 0.01))
    assert differ(model(torch.bfloat16, 0), model(torch.bfloat16, 0.2))
    assert differ(model(torch.float32, 0), model(torch.float32, 0.01))


def test_a_trace_prints_none_of_the_profilers_log(cli, tmp_path):
    outcome = cli("trace", "--demo", "--tb-log-dir", tmp_path)
    assert outcome.status == 0 and not re.search("profiler_start|gpuGetDeviceCount", outcome.err)


def test_a_worker_is_no_rank(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setenv("RANKING", "kept")
    (tmp_path / "m.py").write_text(
        "import os\ndef build():\n"
        "    assert 'LOCAL_RANK' not in os.environ and 'RANKING' in os.environ\n    return int\n"
    )
    assert cli("run", tmp_path / "m.py:build", "--iter", 1).status == 0


def test_no_process_is_forked_once_an_import_has_started_cuda(cli, tmp_path, monkeypatch):
    (tmp_path / "starts_cuda.py").write_text(
        "import os, torch\nimporter = os.getpid()\n"
        "torch.cuda._is_in_bad_fork = lambda: os.getpid() != importer\n"
        "torch.cuda.device_count = lambda: 1\n"
        "def build():\n    assert not torch.cuda._is_in_bad_fork()\n    return int\n"
    )
    monkeypatch.chdir(tmp_path)
    outcome = cli("run", "starts_cuda:build", "--import", "starts_cuda", "--iter", 1)
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize(
    ("latency", "wrong"), [(5.09e6, []), (5.11e6, ["latency"]), (None, ["latency"])]
)
def test_the_doctors_verdict(latency, wrong):
    assert DeviceCheck(None, {"latency": latency}).wrong == wrong


def test_the_doctor_times_a_known_kernel(cli):
    took = re.search(r"latency +([\d.]+) ms", cli("doctor", "--device", "cpu").out)
    assert float(took[1]) >= 5
    missing = cli("doctor", "--device", "cuda:99")
    assert missing.status == 2 and "cuda:99 is not available" in missing.out


@pytest.mark.parametrize("quiet_calls", [0, 1])
def test_a_device_that_only_the_calls_show_is_followed(backend, monkeypatch, quiet_calls):
    calls = []

    def wait(_):
        time.sleep(0.02)
        return [torch.device("cpu", 0)] * (len(calls) > quiet_calls)

    monkeypatch.setattr(accelerators.DeviceUseDetector, "wait", wait)
    monkeypatch.setattr(accelerators.core, "event_timer", lambda *_: None)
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
    detector = accelerators.DeviceUseDetector()
    books[3]["allocation.all.allocated"] = 1
    detector.glance()
    assert [device.index for device in detector.wait()] == waited == [2, 3]
    assert asked == [1, 2]


def test_a_flatbuffer_is_not_said_to_be_on_a_device(model_file):
    with pytest.raises(UsageError, match="cannot be moved to cuda"):
        benchmark(model_file("flat.ff"), "2x8", device="cuda")
