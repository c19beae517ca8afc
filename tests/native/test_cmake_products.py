"""What CMake builds. `make test` says where that is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from torchbench_native import parse_observer

BUILD = os.environ.get("TORCHBENCH_CMAKE_BUILD")
pytestmark = pytest.mark.skipif(not BUILD, reason="TORCHBENCH_CMAKE_BUILD is not set")


@pytest.fixture
def program(tmp_path):
    """Copied elsewhere, as FAI-PEP does, and run with no Python in sight."""
    copy = shutil.copy(Path(BUILD, "torchbench_load"), tmp_path)
    return lambda *words: subprocess.run([copy, *words], capture_output=True, text=True, env={})


@pytest.mark.parametrize("name", ["traced.pt", "lite.ptl", "flat.ff", "aoti.pt2"])
def test_it_prints_what_load_benchmark_torch_does(program, model_file, name):
    done = program(f"--model={model_file(name)}", "--iter", "3", "--report_pep", "True")
    assert done.returncode == 0, done.stderr
    first, *rows, last = done.stdout.splitlines()
    row = 'PyTorchObserver {"type": "NET", "unit": "us", "metric": "latency", "value": "'
    assert first == "Starting benchmark." and [r[: len(row)] for r in rows] == [row] * 3
    mean = float(last.removeprefix("Main run finished. Microseconds per iter: ").split()[0][:-1])
    assert mean == pytest.approx(parse_observer(rows).summary.mean + 0.5, abs=0.51, rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "lines"), [(["--report-pep"], 12), (["--noreport_pep"], 2), (["-report_pep=no"], 2)]
)
def test_boolean_spellings(program, model_file, flags, lines):
    assert len(program(*flags, model_file("traced.pt")).stdout.splitlines()) == lines


def test_bad_input(program, model_file):
    good = model_file("traced.pt")
    for words, cause in [
        ([good, "--iter=-1"], "Number of main runs should be non negative, provided -1."),
        ([good, "--iter=x"], "whole number"),
        ([good, "--runtime=lite"], "cannot load"),
        (["gone.pt"], "gone.pt is missing"),
        ([model_file("state.pth")], "is no TorchScript"),
    ]:
        done = program(*words)
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_it_does_not_link_python():
    libraries = subprocess.check_output(["ldd", Path(BUILD, "torchbench_load")], text=True)
    names = [line.split()[0] for line in libraries.splitlines()]
    assert "libtorch_cpu.so" in names and not any("python" in name for name in names)


def test_cmakes_extension_is_one_that_the_package_opens():
    code = "from torchbench_native._native import core; print(core.__file__)"
    environment = {**os.environ, "TORCHBENCH_NATIVE_CACHE": BUILD, "CXX": "no-such-compiler"}
    found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert Path(found.strip()).parent == Path(BUILD).absolute()
