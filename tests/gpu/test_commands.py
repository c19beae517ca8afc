import json
import subprocess
import sys

import pytest
import torch
import zoo
from on_gpu import DEVICE, IS_REHEARSAL, SPIN_NS
from projects import layers
from torch.jit._freeze import freeze
from torch.jit._trace import trace
from torch.utils import cpp_extension

from torchbench_native.cli.commands import COMMANDS

JSON = ("--format", "json")


def phases(document):
    return {series["phase"]: series for series in document["benchmarks"][0]["series"]}


NET = "zoo:net --input 2x8"
ON_THE_DEVICE = {
    "load": "zoo:net --iter 2",
    "run": f"{NET} --iter 3",
    "generate": "on_gpu:Words --method tokens --input 2x8 --iter 2",
    "train": f"{NET} --iter 3 --autocast",
    "memory": f"{NET} --train --verify",
    "compare": f"zoo:net {NET} --iter 2 --processes 1",
    "count": NET,
    "profile": f"{NET} --iter 3",
    "trace": f"{NET} --tb-log-dir traces",
    "formats": f"{NET} --only traced,frozen,lite,export --starts 1 --iter 2 --processes 1",
    "capacity": f"{NET} --rate 200 --max-time 2",
    "suite": "suite.toml",
}
TESTED_BELOW = {"bisect", "parse", "report", "doctor", "build"}


@pytest.mark.any_device
def test_no_command_is_left_out():
    assert ON_THE_DEVICE.keys() | TESTED_BELOW == COMMANDS.keys()


@pytest.mark.any_device
@pytest.mark.parametrize("command", ON_THE_DEVICE)
def test_a_command_and_its_report(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "suite.toml").write_text(
        f'input = "2x8"\niter = 3\ndevice = "{DEVICE}"\n[[model]]\npath = "zoo:net"\n'
    )
    device = () if command == "suite" else ("--device", DEVICE)
    words = (*ON_THE_DEVICE[command].split(), *device, "-o", "r.json", *JSON)
    found = cli(command, *words).json["benchmarks"]
    assert [each.get("error") for each in found] == [None] * len(found)
    assert {each["settings"]["device"].partition(":")[0] for each in found} == {DEVICE}
    shown = cli("report", "r.json", "-o", "r.html", "-o", "r.xlsx")
    assert shown.status == 0 and (tmp_path / "r.html").stat().st_size


@pytest.mark.any_device
def test_bisect(cli, project):
    good, slow = project.start(), project.commit({"layers.py": layers(ms=20)})
    words = ("model.py:build", "--good", good, "--input", "1x2", "--device", DEVICE, *JSON)
    assert cli("bisect", *words).json["bisection"]["first_slow"] == slow


@pytest.mark.any_device
def test_observer_lines_are_parsed(cli, tmp_path):
    printed = cli("run", *NET.split(), "--device", DEVICE, "--iter", 3, "--report-pep").out
    (tmp_path / "log").write_text(printed)
    assert (
        next(iter(phases(cli("parse", tmp_path / "log", *JSON).json).values()))["summary"]["n"] == 3
    )


@pytest.mark.any_device
def test_build_and_doctor(cli):
    assert "is ready" in cli("build").out
    assert "a known kernel" in cli("doctor", "--device", DEVICE).out  # others share the device now


@pytest.mark.any_device
def test_a_compiled_model_in_several_processes(cli, tmp_path):
    """The imports for it start CUDA in some releases, after which a fork cannot."""
    words = ("torch.nn:GELU", "--input", "64x64", "--device", DEVICE, "--compile", *JSON)
    found = cli("run", *words, "--iter", 4, "--processes", 2).json
    assert len(phases(found)["forward"]["runs"]) == 2
    traced = cli("trace", *words, "--tb-log-dir", tmp_path).json["benchmarks"][0]["layers"]
    assert IS_REHEARSAL or any(row["path"].startswith("triton_") for row in traced)


@pytest.mark.any_device
def test_a_language_model(cli):
    pytest.importorskip("transformers")
    words = ("on_gpu:language_model", "--device", DEVICE, "--new-tokens", 4, *JSON)
    metrics = cli("generate", *words, "--iter", 2).json["benchmarks"][0]["metrics"]
    assert metrics["kv_bytes_per_token"] == 2 * 2 * 64 * 4


def test_a_prediction_is_near_a_real_run(cli):
    words = ("on_gpu:convolutions", "--input", "32x64x64x64", "--train", "--verify", *JSON)
    (run,) = cli("memory", *words, "--device", "cuda").json["benchmarks"][0]["metrics"]["real_runs"]
    assert run["predicted_bytes"] == pytest.approx(run["peak_bytes"], rel=0.3)


def test_a_frozen_file_runs_where_it_was_saved(cli, tmp_path):
    freeze(trace(zoo.net().cuda(), zoo.example().cuda())).save(tmp_path / "frozen.pt")
    found = cli("run", tmp_path / "frozen.pt", "--input", "2x8", "--iter", 3, *JSON).json
    assert "forward_device" in phases(found)


@pytest.mark.skipif(not cpp_extension.CUDA_HOME, reason="needs the CUDA toolkit")
def test_a_package_runs_where_it_was_compiled_for(cli, tmp_path):
    program = torch.export.export(zoo.net().cuda(), (zoo.example().cuda(),))
    path = torch._inductor.aoti_compile_and_package(program, package_path=f"{tmp_path}/a.pt2")
    assert "forward_device" in phases(cli("run", path, "--input", "2x8", "--iter", 3, *JSON).json)
    assert "compiled for cuda" in cli("run", path, "--input", "2x8", "--device", "cpu").message


def test_the_profiler_times_a_call_that_waits_for_the_device(cli):
    words = ("--arg", "waits=true", "--input", 8, "--device", "cuda", "--iter", 3, *JSON)
    metrics = cli("run", "on_gpu:Launches", *words).json["benchmarks"][0]["metrics"]
    assert metrics["kernel_method"] == "profiler" and metrics["graph_gain"] > 1.25


def test_another_process_on_the_device_is_told_of(cli):
    """This one holds a tensor there, and is no relative of a command that a shell starts."""
    pytest.importorskip("pynvml")
    words = f"-m torchbench_native run {NET} --device cuda --iter 3 --format json".split()
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    assert "gpu_shared" in [each["code"] for each in json.loads(done.stdout)["notices"]]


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


def test_tf32_rejects_no_right_form(cli):
    words = ("--input", "2x64x32x32", "--device", "cuda", "--starts", 1, "--iter", 2, *JSON)
    words += ("--only", "frozen,compile", "--also", "channels-last", "--processes", 1)
    found = cli("formats", "on_gpu:convolutions", *words).json["benchmarks"]
    assert not any(each.get("error") for each in found)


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
