import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from simulation import codes

from torchbench_native import benchmark_load, read, system
from torchbench_native._native import recipe
from torchbench_native.results.workloads import COLD_PHASES, UNTIL_FIRST_ANSWER
from torchbench_native.workflows import load

ROW = 'PyTorchObserver {"type": "NET", "unit": "us", "metric": "latency", "value": "%d"}'


def test_standard_output_is_load_benchmark_torchs(model_file, tmp_path):
    command = [sys.executable, "-m", "torchbench_native.load", model_file("traced.pt")]
    command += ["--iter", "20", "-o", tmp_path / "r.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    result = read(tmp_path / "r.json")
    samples = result.benchmarks[0].series[0].samples
    mean = statistics.mean(samples) / 1000
    assert len(samples) == 20 and done.stdout.splitlines() == [
        "Starting benchmark.",
        *(ROW % (ns // 1000) for ns in samples),
        "Main run finished. Microseconds per iter: %g. Iters per second: %g" % (mean, 1e6 / mean),  # noqa: UP031
    ]
    assert "first load" in done.stderr and "later loads" in done.stderr
    assert result.environment["torch"] == torch.__version__
    assert {"cpu", "threads", "cgroup_cpu_quota", "load_average"} <= result.environment.keys()
    assert result.benchmarks[0].phase("destroy").summary.n == 20


def test_without_observer_lines_the_first_and_last_stay(cli):
    lines = cli("load", "--demo", "--report_pep", "false", "--iter=0").out.splitlines()
    assert lines[0] == "Starting benchmark." and lines[-1].startswith("Main run finished.")
    assert not any("Observer" in line for line in lines)


def test_pep_output_is_the_only_output_even_if_the_model_prints(cli):
    outcome = cli("load", "zoo:chatty", "--format", "pep")
    assert outcome.json["data"]["NET latency"]["num_runs"] == 10
    assert "printed by the model" in outcome.err


@pytest.mark.parametrize(
    ("name", "settings", "loader"),
    [
        ("lite.ptl", {}, "_load_for_mobile"),
        ("lite.ptl", {"runtime": "jit"}, "jit::load"),
        ("flat.ff", {}, "_load_for_mobile"),
        ("aoti.pt2", {}, "AOTIModelPackageLoader"),
        ("export.pt2", {}, "torch.export.load"),
        ("state.pth", {"mmap": True}, "mmap=True"),
        ("weights.safetensors", {}, "load_file"),
        ("program.pte", {}, "load_program"),
    ],
)
def test_every_format_loads(name, settings, loader, model_file):
    measured = benchmark_load(model_file(name), 3, **settings).benchmarks[0]
    assert measured.series[0].summary.n == 3
    assert loader in measured.settings["loader"]


@pytest.fixture(scope="module")
def forty_megabytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("big") / "big.pth"
    torch.save({"w": torch.ones(10_000_000)}, path)
    return path


def test_bytes_faults_and_memory_match_the_weights(forty_megabytes):
    result = benchmark_load(forty_megabytes, 8, allocator="trim")
    metrics = result.benchmarks[0].metrics
    for name in ("bytes_read", "peak_bytes", "retained_bytes"):
        assert metrics[name] == pytest.approx(40e6, rel=0.03)
    assert len(metrics["page_faults"][0]) == 8 and min(metrics["page_faults"][0]) >= 40e6 / 2**21
    assert 0 < metrics["reading_share"] < 1 and metrics["ratio_to_limit"] > 0
    assert not codes(result) & {"leak", "lazy_load"}


def test_keeping_memory_spares_later_loads_the_faults(forty_megabytes):
    faults = (
        benchmark_load(forty_megabytes, 9, allocator="keep").benchmarks[0].metrics["page_faults"]
    )
    assert statistics.median(faults[0]) < 10 < faults[0][0]


def test_a_mapped_load_does_not_look_free(forty_megabytes):
    result = benchmark_load(forty_megabytes, 2, mmap=True)
    assert result.benchmarks[0].metrics["bytes_read"] < 1e6 and "lazy_load" in codes(result)


def test_a_leak_is_measured_and_the_worker_replaced(monkeypatch):
    monkeypatch.setattr(load, "_MOST_GROWTH_BYTES", 100e6)
    monkeypatch.setattr(load, "_BLOCK_NS", 1)
    result = benchmark_load("zoo:leaky", 20, arguments={"megabytes": 10})
    assert result.benchmarks[0].metrics["leak_bytes_per_load"] == pytest.approx(10e6, rel=0.02)
    assert result.summary.n == 20 and len(result.benchmarks[0].series[0].runs) == 2
    assert "leak" in codes(result)


def test_cold_phases_add_up(cli, tmp_path):
    outcome = cli("load", "--demo", "--cold", "--iter", "2", "-o", tmp_path / "r.json")
    assert outcome.out.count("PyTorchObserver") == 2 and "= time to first output" in outcome.err
    phases = {s.phase: s.samples for s in read(tmp_path / "r.json").benchmarks[0].series}
    assert {
        "interpreter",
        "import",
        "load",
        "first_forward",
        "second_forward",
        "forward",
    } <= phases.keys()
    for start in range(2):
        taken = {name: phases[name][start] for name in COLD_PHASES if name in phases}
        assert phases["cold_start"][start] == sum(taken.get(name, 0) for name in UNTIL_FIRST_ANSWER)
        assert min(taken.values()) >= 0 and sum(taken.values()) <= phases["wall"][start]


def test_cold_without_inputs_or_eviction_says_so(model_file):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        result = benchmark_load(shutil.copy(model_file("scripted.pt"), memory), 1, cold=True)
    assert {"no_forward", "not_evicted"} <= codes(result)
    assert result.benchmarks[0].phase("first_forward") is None


def test_eviction_of_a_file_that_was_just_written():
    with tempfile.NamedTemporaryFile(dir=Path(__file__).parent) as file:
        file.write(os.urandom(1 << 20))
        file.flush()
        assert system.cached_share(file.name) == 1
        assert system.evict(file.name) == 0


OPERATOR = """import torch
torch.library.define("acme::twice", "(Tensor x) -> Tensor")
torch.library.impl("acme::twice", "CompositeExplicitAutograd", lambda x: x * 2)
"""
SAVING = """import acme, torch
from torch.jit._trace import trace
class Model(torch.nn.Module):
    def forward(self, x):
        return torch.ops.acme.twice(x)
traced = trace(Model(), torch.ones(1))
traced.save("m.pt")
traced._save_for_lite_interpreter("m.ptl")
torch.export.save(torch.export.export(Model(), (torch.ones(1),)), "m.pt2")
"""


def test_a_missing_operator_is_named_with_its_flag(cli, tmp_path, monkeypatch):
    from torchbench_native import UsageError, benchmark

    monkeypatch.chdir(tmp_path)
    Path("acme.py").write_text(OPERATOR)
    subprocess.run([sys.executable, "-c", SAVING], check=True)
    for name in ("m.pt", "m.ptl", "m.pt2"):
        with pytest.raises(UsageError, match=r"acme::twice.*imports=.'acme'"):
            benchmark(name)
    outcome = cli("load", "m.pt")
    assert outcome.status == 2 and re.search("acme::twice.*--library", outcome.err)
    assert json.loads(cli("load", "m.pt", "--import", "acme", "--format=json").out)["schema"] == 1


LIBRARY = """#include <torch/library.h>
TORCH_LIBRARY(acme, m) { m.def("twice(Tensor x) -> Tensor"); }
"""


def test_a_library_brings_in_its_operator(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("acme.py").write_text(OPERATOR)
    Path("acme.cpp").write_text(LIBRARY)
    paths = recipe.describe()
    includes = [f"-I{folder}" for folder in paths["includes"].split(";")]
    linking = [f"-L{paths['libraries']}", "-ltorch_cpu", "-lc10"]
    compiling = ["c++", "-std=c++20", "-shared", "-fPIC", "acme.cpp", "-o", "ops.so"]
    subprocess.run([*compiling, *includes, *linking], check=True)
    subprocess.run([sys.executable, "-c", SAVING.partition("traced._save")[0]], check=True)
    assert cli("load", "m.pt", "--library", "ops.so").out.count("PyTorchObserver") == 10
    assert "cannot be loaded" in cli("load", "m.pt", "--library", "acme.cpp").err


def test_a_cold_start_in_another_dtype(cli):
    found = cli("load", "--demo", "--cold", "--iter", 1, "--dtype", "float64", "--format", "json")
    assert "float64" in found.json["benchmarks"][0]["settings"]["inputs"]


def test_each_call_of_a_cold_start_has_the_whole_timeout(cli):
    """Three calls of a second each."""
    model = ("zoo:napping", "--arg", "milliseconds=1000")
    assert cli("load", *model, "--cold", "--iter", 1, "--timeout", 2.9).status == 0
