import json
import subprocess
import sys

import pytest
import torch
import zoo
from on_gpu import SPIN_NS
from torch.jit._trace import trace

JSON = ("--format", "json")


def phases(document):
    return {series["phase"]: series for series in document["benchmarks"][0]["series"]}


@pytest.fixture
def saved_there(tmp_path):
    trace(zoo.net().cuda(), zoo.example().cuda()).save(tmp_path / "there.pt")
    return tmp_path / "there.pt"


@pytest.mark.parametrize("name", ["traced.pt", "lite.ptl", "export.pt2"])
def test_a_file_runs_on_the_device(cli, model_file, name):
    words = ("--input", "2x8", "--device", "cuda", "--iter", 3, *JSON)
    assert "forward_device" in phases(cli("run", model_file(name), *words).json)


@pytest.mark.parametrize("name", ["traced.pt", "export.pt2", "state.pth", "weights.safetensors"])
def test_a_load_reports_the_devices_memory(cli, model_file, name):
    found = cli("load", model_file(name), "--device", "cuda", "--iter", 2, *JSON).json
    weights = sum(each.nbytes for each in zoo.net().state_dict().values())
    assert found["benchmarks"][0]["metrics"]["retained_device_bytes"] >= weights


def test_a_file_runs_where_it_was_saved(cli, saved_there):
    assert "forward_device" in phases(cli("run", saved_there, "--iter", 3, *JSON).json)
    on_cpu = cli("run", saved_there, "--iter", 3, "--device", "cpu", *JSON).json
    assert list(phases(on_cpu)) == ["forward"]


@pytest.mark.parametrize("cold", [False, True])
def test_a_load_that_starts_the_device_says_so(cli, saved_there, cold):
    words = ("load", saved_there, "--iter", 1, f"--cold={cold}", *JSON)
    assert "load_starts_device" in [notice["code"] for notice in cli(*words).json["notices"]]
    named = cli(*words, "--device", "cuda").json
    assert "load_starts_device" not in [notice["code"] for notice in named["notices"]]
    assert ("device_start" in phases(named)) == cold


@pytest.mark.parametrize("line", ["torch.cuda.is_available()", "torch.ones(1, device='cuda')"])
def test_code_that_touches_the_device_when_it_is_imported(cli, tmp_path, line):
    (tmp_path / "nets.py").write_text(f"import torch\nfrom on_gpu import Spin\n{line}\n")
    words = ("--input", 1, "--device", "cuda", "--iter", 4, "--processes", 2, *JSON)
    found = cli("run", f"{tmp_path}/nets.py:Spin", *words).json
    assert phases(found)["forward"]["summary"]["p0"] > SPIN_NS


def test_failures_on_the_device_name_their_cause(cli):
    full = cli("run", "on_gpu:too_large", "--device", "cuda")
    assert full.status == 3 and "out of memory" in full.message
    words = ("--input", "4:int64:ones", "--device", "cuda")
    wrong = cli("run", "on_gpu:out_of_range", *words)
    assert wrong.status == 3 and "device-side assert" in wrong.message


def test_replicas_share_the_device(cli):
    words = ("--input", 1, "--device", "cuda", "--replicas", 2, "--iter", 8, *JSON)
    assert phases(cli("run", "on_gpu:Spin", *words).json)["forward"]["summary"]["p0"] > SPIN_NS


def test_formats(cli):
    words = ("--input", "2x8", "--device", "cuda", "--starts", 1, "--iter", 6, *JSON)
    found = cli("formats", "zoo:net", "--only", "traced,frozen,lite,export,compile", *words).json
    assert [each.get("error") for each in found["benchmarks"]] == [None] * 6
    assert {each["settings"]["device"][:4] for each in found["benchmarks"]} == {"cuda"}


def test_a_suite_under_torchrun(tmp_path):
    (tmp_path / "suite.toml").write_text(
        'input = "2x8"\niter = 3\ndevice = ["cpu", "cuda"]\nbatch_size = [2, 4]\nthreads = 1\n'
        '[[model]]\npath = "zoo:net"\n'
    )
    launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    suite = ["-m", "torchbench_native", "suite", "suite.toml", "-o", "out.json"]
    subprocess.run([sys.executable, *launch, *suite], cwd=tmp_path, check=True)
    cases = json.loads((tmp_path / "out.json").read_text())["benchmarks"]
    names = [each["settings"]["device_name"] for each in cases]
    assert names.count(torch.cuda.get_device_name()) == names.count(None) == 2
