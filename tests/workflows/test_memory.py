import functools
import json
import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
import tiny_models
import torch
import transformers as hf
import workloads
from simulation import codes
from torch import nn

import torchbench_native as tb
from torchbench_native import UsageError
from torchbench_native.results.details.footprint import Footprint
from torchbench_native.workflows.memory import search
from torchbench_native.workflows.memory.confirming import Estimator

LINEAR = ("torch.nn:Linear", "--arg=in_features=1000", "--arg=out_features=1000", "--input=1x1000")
WEIGHTS, ROW = 4 * 1001 * 1000, 4 * 1000


def metrics_of(*args, **settings):
    return tb.predict_memory(*args, **{"verify": False} | settings).benchmarks[0].metrics


def test_the_callers_optimiser_is_taken_for_its_kind_and_settings():
    model = nn.Linear(1000, 1000)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    metrics = metrics_of(model, "1x1000", optimizer=optimizer)
    assert metrics["memory_parts"]["optimizer_state"] == WEIGHTS


def test_the_history_of_lbfgs_is_counted_as_it_is_when_full():
    metrics = metrics_of(nn.Linear(1000, 1000), "1x1000", optimizer="lbfgs,history_size=30")
    # Two vectors for each entry, the direction, and the last gradient.
    assert metrics["memory_parts"]["optimizer_state"] == pytest.approx(62 * WEIGHTS, rel=0.001)


def test_a_config_without_a_dtype_gets_that_of_the_stored_weights(tmp_path):
    sizes = {"vocab_size": 100, "n_embd": 32, "n_layer": 1, "n_head": 2}
    (model := hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)).half()).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": None}))
    assert metrics_of(tmp_path)["memory_parts"]["weights"] == 2 * model.num_parameters()


def test_a_plain_script_fits_at_the_largest_batch(cli):
    """An LSTM, whose kernel keeps fifteen times its output. The kernel of Linux gives the peak."""
    model = (
        "torch.nn:LSTM",
        "--arg=input_size=64",
        "--arg=hidden_size=64",
        "--arg=batch_first=True",
    )
    outcome = cli("memory", *model, "--input=1x500x64", "--train", "--limit=1GB", "--format=json")
    metrics = outcome.json["benchmarks"][0]["metrics"]
    script = f"""if True:
        import re, torch
        model = torch.nn.LSTM(64, 64, batch_first=True)
        x = torch.randn({metrics["largest_batch"]}, 500, 64)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            model(x)[0].square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    # Now and then a process's heap fragments, and its peak is 8% higher.
    real = 1024 * min(int(subprocess.check_output([sys.executable, "-c", script])) for _ in (1, 2))
    assert 0.7e9 < real <= 1e9 and "Confirming with a real run" in outcome.err
    assert metrics["largest_batch_process_bytes"] == pytest.approx(real, rel=0.15)
    assert metrics["process_bytes"] == metrics["peak_bytes"] + sum(
        metrics["overhead_parts"].values()
    )
    run = metrics["real_runs"][-1]
    assert run["predicted_bytes"] == pytest.approx(run["peak_bytes"], rel=0.1)


def test_the_process_size_leaves_out_untouched_pages_and_our_copy_of_the_inputs(cli):
    words = ("torch.nn:LSTM", "--arg", "input_size=256", "--arg", "hidden_size=256")
    found = cli("memory", *words, "--input", "64x2048x256", "--format", "json").json["benchmarks"][
        0
    ]
    script = """if True:
        import re, torch
        model, x = torch.nn.LSTM(256, 256), torch.randn(64, 2048, 256)
        with torch.inference_mode():
            model(x)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    real = 1024 * int(subprocess.check_output([sys.executable, "-c", script]))
    assert found["metrics"]["process_bytes"] == pytest.approx(real, rel=0.1)


def test_a_model_and_a_batch_larger_than_the_machine(cli):
    words = ("torch.nn:Linear", "--arg=in_features=1000000", "--arg=out_features=1000000")
    words += ("--input", "1000000x1000000", "--train", "--optimizer", "sgd,momentum=0.9")
    outcome = cli("memory", *words, "--limit", "1GB", "--format", "json")
    metrics = outcome.json["benchmarks"][0]["metrics"]
    most = metrics["memory_parts_at_most"]
    assert most["weights"] == most["gradients"] == most["optimizer_state"] == 4 * (10**12 + 10**6)
    assert metrics["largest_batch"] == 0 and "not verified" in outcome.message


def test_a_training_step_agrees_with_torchs_own_tracker():
    from torch.distributed._tools.mem_tracker import MemTracker

    model, x = tiny_models.FAMILIES["gpt2"]().train(), torch.ones(64, 32, dtype=torch.int64)
    predicted = metrics_of(model, kwargs={"input_ids": x}, train=True)["peak_bytes"]
    optimizer, tracker = torch.optim.AdamW(model.parameters()), MemTracker()
    tracker.track_external(model, optimizer, x)
    with tracker:
        for _ in range(2):
            model(input_ids=x, labels=x).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            tracker.reset_mod_stats()
    peak = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
    assert predicted == pytest.approx(peak, rel=0.03)


def test_convolutions_and_generations_agree_with_real_runs():
    convolution = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU())
    text = {"prompt_len": 4, "new_tokens": 40, "batch_size": 32}
    for metrics in (
        metrics_of(convolution, "8x16x64x64", verify=True),
        metrics_of(tiny_models.FAMILIES["gpt2"](), verify=True, **text),
    ):
        assert metrics["peak_bytes"] == pytest.approx(
            metrics["real_runs"][0]["peak_bytes"], rel=0.03
        )
    assert metrics["memory_parts"]["cache"] == 32 * (4 + 39) * 2 * 16 * 4


def test_the_largest_length_stops_at_the_context(tmp_path):
    hf.GPT2Config(
        n_embd=16, n_layer=1, n_head=2, architectures=["GPT2LMHeadModel"]
    ).save_pretrained(tmp_path)
    model = hf.GPT2LMHeadModel(hf.AutoConfig.from_pretrained(tmp_path))
    assert metrics_of(model, limit="2GB", new_tokens=24)["largest_length"] == 1000
    found = metrics_of(tmp_path, limit="900MB")  # a folder without weights
    length = found["largest_length"]
    peaks = [metrics_of(model, seq_len=each)["process_bytes"] for each in (length, length + 1)]
    assert found["largest_length_process_bytes"] == peaks[0] <= search.AIM * 900e6 < peaks[1]


def test_a_gpu_that_is_not_here():
    """Its dropout keeps a byte for each value, and its optimiser works on all weights at once."""
    model = nn.Sequential(*(each for _ in range(8) for each in (nn.Linear(128, 128), nn.Dropout())))
    cpu, gpu = (
        tb.predict_memory(model, "1024x128", train=True, device=e, verify=False)
        for e in ("cpu", "cuda")
    )
    on_cpu, on_gpu = (each.benchmarks[0].metrics["memory_parts_at_most"] for each in (cpu, gpu))
    assert on_cpu["activations"] - on_gpu["activations"] == pytest.approx(
        8 * 3 * 1024 * 128, rel=0.2
    )
    unverified = tb.predict_memory(model, "1x128", device="cuda")
    assert "modelled, not run" in unverified.notices[-1].message
    small = metrics_of(model, "1x128", train=True, device="cuda")["memory_parts"]
    assert small["temporaries"] >= small["weights"]


@pytest.mark.parametrize("layer", [nn.LayerNorm(256), nn.GroupNorm(2, 256), nn.LogSoftmax(1)])
def test_cudas_autocast_keeps_some_outputs_in_float32(layer):
    """Its input and its output in float32 are held at once, besides the model's own input."""
    model = nn.Sequential(nn.Linear(8, 256), layer)
    found = metrics_of(model, "4096x8", autocast=True, device="cuda")["memory_parts"]
    assert found["activations"] >= 4096 * 256 * (2 + 4)


def test_what_a_small_batch_holds_for_good_is_not_extrapolated():
    small, larger = (Footprint({"step": {"optimizer_state": n, "activations": n}}) for n in (8, 9))
    assert small.towards(larger, 100).parts == {"optimizer_state": 9, "activations": 108}


def test_shapes_that_depend_on_data_are_extrapolated():
    result = tb.predict_memory("workloads:Selective", "1x1000", batch_size=500, verify=True)
    metrics = result.benchmarks[0].metrics
    assert metrics["memory_method"] == "extrapolated" and "extrapolated" in codes(result)
    assert metrics["peak_bytes"] == pytest.approx(metrics["real_runs"][0]["peak_bytes"], rel=0.01)


def test_the_callers_model_is_not_touched():
    model = workloads.small()
    before = {name: each.clone() for name, each in model.state_dict().items()}
    tb.predict_memory(model, "4x8", train=True, limit="1GB", verify=False)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(each.grad is None for each in model.parameters())


def test_a_run_that_is_killed_counts_as_too_large(tmp_path):
    (tmp_path / "greedy.py").write_text(
        "import os, torch\n"
        "class Greedy(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        if type(self.weight) is torch.nn.Parameter:\n"
        "            os.kill(os.getpid(), 9)\n"
        "        return super().forward(x)\n"
        "def build(): return Greedy(1000, 1000)\n"
    )
    result = tb.predict_memory(f"{tmp_path}/greedy.py:build", "1x1000")
    metrics = result.benchmarks[0].metrics
    assert metrics["real_runs"][0]["peak_bytes"] is None and "prediction_off" in codes(result)
    assert metrics["peak_bytes"] == WEIGHTS + 2 * ROW


@pytest.mark.parametrize("hidden_share", [0, 0.4, 6])
@pytest.mark.parametrize("runs_out_above", [1.5, 100])
def test_real_runs_bring_the_search_near_the_limit_and_never_past_it(hidden_share, runs_out_above):
    limit, libraries = 4 << 30, 400_000_000

    def predicted(rows, _length):
        parts = {"weights": 10**8, "activations": rows * 10**7}
        return Footprint({"call": parts}, settings={"device": "cpu", "batch_size": rows})

    def really(rows, length):
        found = predicted(rows, length)
        found.overheads = {
            "libraries": libraries,
            "untouched": 0,
            "allocator": hidden_share * rows * 10**7,
        }
        return found if found.process_bytes < runs_out_above * limit else None

    real = SimpleNamespace(at=really, free_bytes=lambda _device: math.inf)
    estimator = Estimator(functools.cache(predicted), real, lambda _line: None)
    how = lambda rows: estimator.at((rows, None)), lambda rows: estimator.run((rows, None))
    found = search.confirmed(limit, *how, 200, 10**6)
    assert 0.8 * limit <= really(found, None).process_bytes <= limit


@pytest.mark.parametrize("limit", [5, 1000, 12_345, 10**7, 10**12])
def test_the_search_is_exact_where_memory_grows_with_the_square(limit):
    def at(n):
        return Footprint({"early": {"all": 900 + n}, "late": {"all": 10 + n * n}})

    expected = max([0, *(n for n in range(1, 5001) if max(900 + n, 10 + n * n) <= limit)])
    assert search.largest_within(limit, at, 128, 5000) == expected


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"limit": "8"}, "with its unit"),
        ({"limit": "lots"}, "not a size"),
        ({"train": True, "new_tokens": 4}, "Keep the flags for only one"),
    ],
)
def test_mistakes(settings, said):
    with pytest.raises(UsageError, match=said):
        tb.predict_memory(workloads.small(), "4x8", **settings)
