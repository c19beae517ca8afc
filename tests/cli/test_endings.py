"""However a command ends, it gives a sentence and a fitting status."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

import torchbench_native as tb
from torchbench_native.sources.file import DEMO

TOOL = [sys.executable, "-m", "torchbench_native"]
SAVED = os.path.join(os.path.dirname(__file__), "../data/results-3a73ee9/run.json")


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full", "1</dev/null"])
def test_an_output_that_cannot_be_written(tmp_path, redirection):
    words = [*TOOL, "report", SAVED, "-o", tmp_path / "r.json"]
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "", *words], capture_output=True)
    assert done.returncode == 2 and done.stderr.startswith(b"error: The output cannot be written")
    assert done.stderr.count(b"\n") == 1 and tb.read(tmp_path / "r.json").benchmarks


@pytest.mark.parametrize(
    ("words", "redirection", "status"),
    [
        ("load --demo --iter 1", "2>&-", 0),
        ("load --demo --iter 1", "2>/dev/full", 2),
        ("run nothing.pt", "2>/dev/full", 2),
        ("--version", ">&- 2>&-", 2),
    ],
)
def test_without_standard_error_the_status_still_tells(words, redirection, status):
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "", *TOOL, *words.split()])
    assert done.returncode == status


def test_memory_that_runs_out(cli, tmp_path, monkeypatch):
    (path := tmp_path / "greedy.py").write_text("def call(x): raise MemoryError")
    outcome = cli("run", f"{path}:call", "--input", "1x2")
    assert outcome.status == 3 and "ran out of memory" in outcome.message
    monkeypatch.setattr("torchbench_native.report.terminal.render", lambda *_: bytes(1 << 60))
    outcome = cli("report", SAVED)
    assert outcome.status == 2 and "Out of memory" in outcome.message


def test_a_full_progress_disk_keeps_what_was_measured(cli, tmp_path, monkeypatch):
    (suite := tmp_path / "s.toml").write_text(f'measure = "count"\n[[model]]\npath = "{DEMO}"')
    with open("/dev/full", "wb", buffering=0) as full:
        monkeypatch.setattr("torchbench_native.system.write_to_disk", lambda _: full.write(b"x"))
        outcome = cli("suite", suite, "--format", "json")
    assert outcome.status == 2 and "No space left on device" in outcome.message
    assert (
        "--progress-dir" in outcome.message and json.loads(outcome.out)["benchmarks"][0]["counts"]
    )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_formats_keeps_its_forms_and_leaves_no_folder(tmp_path, how):
    (scratch := tmp_path / "tmp").mkdir()
    words = ["formats", "--demo", "--only", "frozen,lite", "--keep", tmp_path / "kept"]
    words += ["--format", "json"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*TOOL, *words], env=os.environ | {"TMPDIR": str(scratch)}, **options
    ) as tool:
        next(line for line in tool.stderr if "Building lite" in line)
        tool.send_signal(how)
        printed = tool.communicate()[0]
    deadline = time.monotonic() + 30
    while (left := [*scratch.glob("torchbench-*")]) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left and not [*(tmp_path / "kept").glob(".*")]
    assert (tmp_path / "kept/frozen.pt").exists()
    if how == signal.SIGTERM:
        assert tool.returncode == 143 and json.loads(printed)["benchmarks"][1]["name"] == "frozen"


LAYER = torch.nn.Identity()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: tb.benchmark(LAYER, "1x2", colour=1),
        lambda: tb.benchmark(LAYER, "1x2", kwargs={"a": 1}),
        lambda: tb.benchmark(LAYER, kwargs=[1]),
        lambda: tb.benchmark(LAYER, "1x2", train="no"),
        lambda: tb.benchmark(LAYER, "1x2", imports=3),
        lambda: tb.benchmark(LAYER, "1x2", name=3),
        lambda: tb.benchmark(LAYER, "1x2", python=3),
        lambda: tb.benchmark("torch.nn:Identity", "1x2", arguments=[1]),
        lambda: tb.benchmark_load(DEMO, None),
        lambda: tb.compare(LAYER, LAYER, inputs="1x2", fail_if_slower="5%"),
        lambda: tb.compare_formats(DEMO, keep=3),
        lambda: tb.trace(LAYER, "1x2", log_dir=None),
        lambda: tb.load_weights(LAYER, None),
        lambda: tb.run_suite(None),
        lambda: tb.run_suite("suite.toml", baseline=3),
        lambda: tb.read(None),
        lambda: tb.write("r.json", tb.read(SAVED)),
        lambda: tb.write([3], "r.json"),
        lambda: tb.show(SAVED),
        lambda: tb.parse_observer(3),
        lambda: tb.count(LAYER, "1x2").layers(top="3"),
        lambda: tb.count(LAYER, "1x2").layers(path=3),
    ],
)
def test_misuse_of_the_api(misuse):
    with pytest.raises(tb.UsageError):
        misuse()
