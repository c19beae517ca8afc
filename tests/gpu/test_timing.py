"""On a real GPU. A spinning kernel has a least time, however fast or busy the machine is."""

import re
import subprocess

import on_gpu
import pytest
import torch
from on_gpu import SPIN_NS, spin
from simulation import codes

import torchbench_native as tb


def medians(result):
    return {series.phase: series.summary.p50 for series in result.benchmarks[0].series}


def test_a_sample_waits_for_the_device():
    found = medians(tb.benchmark(on_gpu.Spin().cuda(), torch.ones(1, device="cuda"), 9))
    assert found["forward_host"] < SPIN_NS < found["forward_device"] < 1.01 * found["forward"]


@pytest.mark.parametrize(
    ("model", "inputs"), [(spin, None), (spin, torch.ones(1)), (on_gpu.Spin(), torch.ones(1))]
)
def test_it_waits_when_neither_weights_nor_inputs_show_the_device(model, inputs):
    assert min(tb.benchmark(model, inputs, 5).benchmarks[0].series[0].samples) > SPIN_NS


def test_it_waits_for_a_device_that_the_first_call_starts():
    result = tb.benchmark("on_gpu:starting_late", iterations=5)
    assert min(result.benchmarks[0].series[0].samples) > SPIN_NS


@pytest.mark.parametrize(
    ("model", "inputs", "settings"),
    [(int, None, {"device": "cpu"}), (torch.sin, "8", {}), (torch.sin, "8", {"compile": True})],
)
def test_work_on_the_host_is_not_called_the_devices(model, inputs, settings):
    result = tb.benchmark(model, inputs, max_time=0.2, **settings)
    assert list(medians(result)) == ["forward"]
    assert result.benchmarks[0].settings["device"] == "cpu"


def test_the_devices_random_state_is_kept():
    state = torch.cuda.get_rng_state()
    tb.benchmark(lambda _: torch.randn(8, device="cuda"), torch.ones(1), 3)
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_it_waits_for_a_graph_and_for_another_stream():
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        spin()

    def aside():
        with torch.cuda.stream(stream):
            spin()

    assert medians(tb.benchmark(graph.replay, iterations=5))["forward_device"] > SPIN_NS
    assert medians(tb.benchmark(aside, iterations=5))["forward"] > SPIN_NS


def test_peak_memory_is_that_of_a_steady_call():
    x, kept = torch.ones(1 << 20, device="cuda"), []

    def call(x):
        kept[:] = kept or [torch.ones(1 << 24, device="cuda")]  # as cuBLAS takes its workspace
        return (x + 1) * 2

    metrics = tb.benchmark(call, x, 5, flush_l2=True).benchmarks[0].metrics
    assert metrics["peak_device_bytes"] == 2 * x.nbytes


def test_peak_memory_in_training_includes_the_gradients():
    model = torch.nn.Linear(1024, 1024, bias=False).cuda()
    result = tb.benchmark(model, torch.ones(1, 1024, device="cuda"), 5, train=True)
    peak = result.benchmarks[0].metrics["peak_device_bytes"]
    assert peak == pytest.approx(model.weight.nbytes, rel=0.01)


def test_a_cpu_model_is_moved_as_a_copy():
    model, state = torch.nn.Linear(8, 8), torch.cuda.get_rng_state()
    result = tb.benchmark(model, torch.ones(1, 8), 3, device="cuda")
    assert result.benchmarks[0].phase("forward_device").summary.n == 3
    assert model.weight.device.type == "cpu" and torch.equal(torch.cuda.get_rng_state(), state)


def test_twice_the_work_is_slower():
    result = tb.compare(on_gpu.Spin(1), on_gpu.Spin(2), inputs="1", device="cuda", iterations=24)
    assert result.comparisons[0].ratio > 1.2


def test_candidates_draw_the_same_random_numbers():
    both = ["on_gpu:built_there"] * 2
    result = tb.compare(*both, inputs="4x8", train=True, iterations=2, processes=1)
    assert result.comparisons[0].output_difference["max_abs"] == 0
    assert "outputs_differ" not in codes(result)


def test_easycvs_timers(capsys):
    assert tb.benchmark_torch_function(3, spin) > SPIN_NS / 1e9
    began = tb.time_synchronized()
    with tb.profile_time("a", "b"):
        spin()
    assert float(re.search(r"gpu_time (\S+) ms", capsys.readouterr().out)[1]) > SPIN_NS / 1e6
    spin()
    assert tb.time_synchronized() - began > 2 * SPIN_NS / 1e9


def test_a_model_that_is_bound_by_launches_is_told_from_one_that_is_not():
    x = torch.ones(8, device="cuda")
    many, one = (
        tb.benchmark(e.cuda(), x, 9).benchmarks[0] for e in (on_gpu.Launches(), on_gpu.Spin())
    )
    assert many.metrics["kernel_method"] == one.metrics["kernel_method"] == "held stream"
    assert many.metrics["graph_gain"] > 1.25 > one.metrics["graph_gain"]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        on_gpu.Launches()(x)
    replayed = medians(tb.benchmark(graph.replay, iterations=9))["forward_device"]
    assert 0.5 < many.metrics["kernel_ns"] / replayed < 2.5  # a graph packs kernels closer
    rate = one.metrics["pipelined_calls_per_second"]
    assert rate == pytest.approx(1e9 / one.metrics["kernel_ns"], rel=0.1)


def test_the_conditions_are_stored():
    pytest.importorskip("pynvml")
    (found,) = tb.benchmark(on_gpu.convolutions(), "1x64x32x32", 3, device="cuda").benchmarks
    query = "nvidia-smi --query-gpu=driver_version --format=csv,noheader"
    assert found.settings["driver"] in subprocess.getoutput(query).split()
    assert found.metrics["sm_clock_mhz"] <= found.settings["max_sm_clock_mhz"]
    assert found.settings["power_limit_watts"] > 0 and not found.settings["other_device_processes"]
    has_tf32 = torch.cuda.get_device_capability()[0] >= 8
    assert found.settings.get("computes_in") == ("tf32" if has_tf32 else None)
    amounts = [
        found.metrics[f"{e}_device_bytes"] for e in ("peak", "allocated", "reserved", "driver")
    ]
    assert amounts == sorted(amounts)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_named_device_is_the_current_one():
    seen = []
    tb.benchmark(lambda: seen.append(torch.cuda.current_device()), iterations=2, device="cuda:1")
    assert set(seen) == {1} and torch.cuda.current_device() == 0
