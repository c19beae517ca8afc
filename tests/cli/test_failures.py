"""Crashes, hangs and Ctrl-C: a sentence, the finished samples, and nothing left behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from torchbench_native import ModelError, benchmark_load, read


def processes_using(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(folder) in (entry / "environ").read_bytes():
                found.append(entry.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("SIGSEGV", "crashed its process (SIGSEGV)"),
        ("SIGKILL", "out of memory"),
        ("raise", "raised ZeroDivisionError: planted"),
    ],
)
def test_a_failing_loader(cli, tmp_path, how, words):
    outcome = cli(
        "load", "zoo:fragile", "--arg=builds=4", f"--arg=how={how}", "-o", tmp_path / "r.json"
    )
    assert outcome.status == 3 and words in outcome.err and "Traceback" not in outcome.err
    assert "Main run finished" not in outcome.out
    result = read(tmp_path / "r.json")
    assert result.summary.n == 4 and words in result.benchmarks[0].error


def test_a_hang_meets_the_timeout():
    with pytest.raises(ModelError, match="did not respond within 5 s") as raised:
        benchmark_load("zoo:fragile", arguments={"builds": 2, "how": "hang"}, timeout=5)
    assert raised.value.result.summary.n == 2


def test_debug_shows_the_models_own_traceback(cli):
    outcome = cli("run", "zoo:failing_after", "--arg=calls=0", "--arg=how=raise", "--debug")
    assert outcome.status == 3 and 'raise ZeroDivisionError("planted")' in outcome.err


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_nothing_is_left_behind(tmp_path, sent, status):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "torchbench_native", "run", "zoo:failing_after", "--iter=50"]
    command += ["--arg=calls=5", "--arg=how=hang", "--warmup=0", "-o", tmp_path / "r.json"]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert "hanging\n" in iter(process.stderr.readline, "")
        assert processes_using(scratch) and list(scratch.iterdir())
        process.send_signal(sent)
        assert process.wait(60) == status
        assert "Traceback" not in process.stderr.read()
    deadline = time.monotonic() + 30
    while processes_using(scratch) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not processes_using(scratch) and not list(scratch.iterdir())
    if sent != signal.SIGKILL:
        assert read(tmp_path / "r.json").summary.n == 5
