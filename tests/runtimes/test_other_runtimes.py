"""ONNX Runtime and OpenVINO."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
import zoo

from torchbench_native import UsageError, benchmark, benchmark_load, compare, count, profile

FILES = pytest.mark.parametrize("name", ["net.onnx", "net.xml"])
QUICK = {"iterations": 6, "warmup": 1}


@FILES
def test_inputs_come_from_the_signature_and_settings_are_recorded(name, model_file):
    settings = benchmark(model_file(name), batch_size=3, threads=1, **QUICK).benchmarks[0].settings
    assert (settings["inputs"], settings["threads"]) == ("x=3x8:float32", 1)
    assert settings["precision"] == {"net.onnx": "as in the file", "net.xml": "float32"}[name]


def test_they_compute_what_torch_does_each_in_its_own_process(model_file):
    def own(rows):  # under another name than the file's
        return (rows @ zoo.WEIGHTS).relu()

    result = compare(own, model_file("net.onnx"), model_file("net.xml"), processes=1, **QUICK)
    assert [each.output_difference["max_rel"] < 1e-5 for each in result.comparisons] == [True] * 2


def test_a_rival_is_stopped_while_another_is_timed(cli, model_file, tmp_path):
    (tmp_path / "look.py").write_text(
        "import os, pathlib\n"
        "def call(x):\n"
        "    fields = [p.read_text().rpartition(')')[2].split() for p in siblings()]\n"
        f"    print(*(each[0] for each in fields), file=open({str(tmp_path / 'log')!r}, 'a'))\n"
        "def siblings():\n"
        "    parent = os.getppid()\n"
        "    ids = pathlib.Path(f'/proc/{parent}/task/{parent}/children').read_text().split()\n"
        "    return [pathlib.Path(f'/proc/{i}/stat') for i in ids if int(i) != os.getpid()]\n"
    )
    words = ("--input", "1x8", "--iter", 20, "--warmup", 1, "--processes", 1)
    assert cli("compare", model_file("net.onnx"), f"{tmp_path}/look.py:call", *words).status == 0
    states = (tmp_path / "log").read_text().split()
    # A process that was told to stop still shows as running until it next gets a core.
    assert len(states) >= 20 and states.count("T") > states.count("S")


@FILES
def test_a_profile_has_their_own_operators(name, model_file):
    root, *rows = profile(model_file(name), "4096x8", iterations=20).layers()
    assert {"MatMul", "FusedMatMul", "FusedGemm", "FullyConnected"} & {each.path for each in rows}
    assert root.total_ns == pytest.approx(root.self_ns + sum(each.self_ns for each in rows))
    assert root.self_ns < root.total_ns
    with pytest.raises(UsageError, match="cannot be counted"):
        count(model_file(name))


def test_external_weights_are_part_of_the_file(tmp_path, cli):
    name = "weights \u00e9" + "w" * 130  # whose length takes two bytes
    path = tmp_path / "m.onnx"
    zoo.onnx_file(str(path), save_as_external_data=True, location=name, size_threshold=0)
    (found,) = benchmark_load(path, 1, cold=True).benchmarks
    assert found.model["size_bytes"] == path.stat().st_size + 8 * 64 * 4
    assert found.phase("first_forward").samples
    os.truncate(tmp_path / name, 100)
    assert "truncated" in cli("run", path).message
    (tmp_path / name).unlink()
    assert f"{name}, which is missing" in cli("run", path).message


@FILES
def test_a_damaged_file_gets_a_sentence(name, model_file, tmp_path, cli):
    for each in ("net.onnx", "net.xml"):
        shutil.copy(model_file(each), tmp_path)
    if name == "net.xml":
        assert "net.bin, which is missing" in cli("load", tmp_path / name).message
        shutil.copy(model_file(name).replace(".xml", ".bin"), tmp_path)
    os.truncate(tmp_path / name, 600)
    outcome = cli("load", tmp_path / name)
    assert outcome.status == 2 and "truncated, damaged" in outcome.err
    assert outcome.err.count("\n") == 1


@FILES
@pytest.mark.parametrize("given", [("2x9",), ("2x8", "2x8"), ("y=2x8",), ("2x8:complex64",)])
def test_inputs_that_do_not_fit(name, given, model_file):
    with pytest.raises(UsageError, match=r"takes x=\?x8:float32, and was given"):
        benchmark(model_file(name), given, **QUICK)


def test_providers(model_file):
    settings = benchmark(model_file("net.onnx"), provider="CPU", **QUICK).benchmarks[0].settings
    assert settings["provider"] == "CPUExecutionProvider"
    with pytest.raises(UsageError, match="has no provider 'abacus'"):
        benchmark(model_file("net.onnx"), provider="abacus")
    with pytest.raises(UsageError, match="is for ONNX Runtime"):
        benchmark(torch.nn.ReLU(), "2", provider="cpu")


def test_nothing_reports_usage(model_file, tmp_path):
    """Each library leaves an identifier in the home folder before it sends anything."""
    variables = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / ".cache")}
    code = "import sys, os, torchbench_native as tb\n"
    code += "for path in sys.argv[1:]: tb.benchmark(path, iterations=1)\n"
    code += "assert not sys.modules['openvino_telemetry'] and os.environ['ORT_DISABLE_TELEMETRY']"
    from torchbench_native._native import loader

    files = map(model_file, ["net.onnx", "net.xml"])
    variables |= loader.cache_variables()
    subprocess.run([sys.executable, "-c", code, *files], check=True, env=os.environ | variables)
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == []


def test_a_suite(cli, model_file, tmp_path):
    (tmp_path / "s.toml").write_text(
        'measure = ["run", "load"]\niter = 2\nwarmup = 1\nprocesses = 1\n'
        f'[[model]]\npath = "{model_file("net.onnx")}"\n'
        f'provider = "cpu"\n[[model]]\npath = "{model_file("net.xml")}"\n'
    )
    found = cli("suite", tmp_path / "s.toml", "--format", "json").json["benchmarks"]
    assert [each["settings"]["runtime"] for each in found] == 2 * ["onnxruntime"] + 2 * ["openvino"]
