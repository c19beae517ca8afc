"""Real suites in real processes, and under real torchrun as two nodes on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from torchbench_native import read, run_suite, write
from torchbench_native.workflows.suite.merging import NOT_REACHED

SUITE = [sys.executable, "-m", "torchbench_native", "suite", "s.toml", "-o", "out.json"]
ONE_CALL = "iter = 1\nwarmup = 0\n"
two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def model(name, path, more="", **arguments):
    table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in arguments.items())
    return f'[[model]]\nname = "{name}"\npath = "{path}"\narg = {{{table}}}\n{more}\n'


def gated(name, more="", **arguments):
    return model(name, "zoo:gated", more, log=f"{name}.log", **arguments)


def builds(folder, name):
    path = folder / f"{name}.log"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def process_status(pid):
    """Its state and its parent; nothing once it is gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    return []


def test_a_failure_is_a_row_and_the_rest_go_on(tmp_path, cli, model_file):
    (tmp_path / "junk.pt").write_text("junk")
    (tmp_path / "s.toml").write_text(
        "iter = 6\nwarmup = 1\nprocesses = 1\n"
        + model("killed", "zoo:failing_after", calls=0, how="SIGKILL")
        + model("base", "zoo:napping", milliseconds=0)
        + model("raises", "zoo:failing_after", 'against = "base"', calls=3, how="raise")
        + model("other", "zoo:napping", 'against = "base"', milliseconds=5)
        + model("big", "zoo:jealous", milliseconds=0)
        + model("bigger", "zoo:jealous", 'against = "big"', milliseconds=1)
        + model("junk", "junk.pt")
        + model("net", "zoo:net", 'measure = ["count", "run"]\ninput = "2x8"\nbatch_size = [3, 5]')
        + model("litter", "zoo:leaving_a_process", log="pid")
    )
    outcome = cli("suite", tmp_path / "s.toml", "-o", tmp_path / "out.json")
    result = read(tmp_path / "out.json")
    rows = {each.name: each for each in result.benchmarks}
    assert outcome.status == 3 and "[12/12]" in outcome.err and " s left" in outcome.err
    assert [name for name, each in rows.items() if each.error] == [
        "killed run",
        "raises run",
        "junk run",
    ]
    assert "out of memory" in rows["killed run"].error and "planted" in rows["raises run"].error
    assert [(c.baseline, c.candidate, c.paired) for c in result.comparisons] == [
        ("base run", "other run", True),
        ("big run", "bigger run", False),
    ]
    assert rows["net count input=2x8 batch=5"].counts.macs == 5 * (8 * 16 + 16 * 4)
    assert rows["net run input=2x8 batch=3"].settings["inputs"] == "3x8:float32"
    assert {each.case.host for each in rows.values()} == {socket.gethostname()}
    wait_until(lambda: process_status((tmp_path / "pid").read_text())[:1] in ([], ["Z"]))


def test_a_factorys_imports_are_not_repeated_in_every_process(tmp_path):
    for index in range(60):
        (tmp_path / f"part{index}.py").write_text(
            "print(file=open('imports.log', 'a'))" * (not index)
        )
    (tmp_path / "lazy.py").write_text(
        "def build():\n    [__import__(f'part{i}') for i in range(60)]\n    return lambda: None"
    )
    (tmp_path / "s.toml").write_text("iter = 10\nprocesses = 5\n" + model("m", "lazy.py:build"))
    assert len(run_suite(tmp_path / "s.toml").benchmarks[0].series[0].runs) == 5
    assert len(builds(tmp_path, "imports")) == 2  # in the first process, and then in the worker


def test_resuming_after_a_kill_and_the_gate(tmp_path, cli):
    path = tmp_path / "s.toml"
    path.write_text(f"iter = 8\nwarmup = 0\n{gated('a')}{gated('b', wait_for='go')}{gated('c')}")
    with subprocess.Popen(SUITE, cwd=tmp_path) as process:
        try:
            wait_until(lambda: builds(tmp_path, "b"))
            assert "still in progress" in cli("suite", path, "--resume").err
        finally:
            process.kill()
    saved = read(tmp_path / "out.json")
    assert [each.error for each in saved.benchmarks] == [None, NOT_REACHED, NOT_REACHED]
    (journal,) = (tmp_path / "s.progress").iterdir()
    journal.write_bytes(journal.read_bytes() + b'{"key": "cut off by the ki')
    (tmp_path / "go").touch()
    result = run_suite(path, resume=True)
    assert [len(builds(tmp_path, name)) for name in "abc"] == [1, 2, 1]
    assert result.benchmarks[0].series == saved.benchmarks[0].series
    assert not any(each.error for each in result.benchmarks)

    for benchmark, level in zip(result.benchmarks, (1e-3, 1e12, 1e12), strict=True):
        benchmark.series[0].runs[0].samples = [level] * 8
    write(result, old := tmp_path / "old.json")
    outcome = cli("suite", path, "--resume", "--baseline", old, "--fail-if-slower", "5%")
    assert outcome.status == 1 and "1 failed, 2 passed" in outcome.out
    assert "Nothing was left to measure" in " ".join(outcome.out.split())
    assert "nothing to compare with" in cli("suite", path, "--fail-if-slower", "5%").err


@contextlib.contextmanager
def two_nodes(folders, *more):
    """Each has a folder of its own, as if there were no shared file system."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={rank}", *SUITE[1:], *more], cwd=folder)
        for rank, folder in enumerate(folders)
    ]
    try:
        yield nodes
    finally:
        for node in nodes:
            node.terminate()
            node.wait()


@two_cores
def test_two_nodes_and_a_killed_rank(tmp_path):
    first, second = folders = [tmp_path / "first", tmp_path / "second"]
    cores = len(os.sched_getaffinity(0))
    text = ONE_CALL + gated("a", wait_for="go") + gated("b", wait_for="go")
    text += gated("c", wait_for="go on") + gated("d", wait_for="go on")
    text += gated("e") + gated("f", 'against = "e"') + gated("wide", f"threads = {cores}")
    for folder in folders:
        folder.mkdir()
        (folder / "s.toml").write_text(text)

    def everywhere(names):
        return [[build for name in names for build in builds(each, name)] for each in folders]

    with two_nodes(folders) as nodes:
        wait_until(lambda: all(everywhere("ab")))  # each holds one, so neither can take both
        (first / "go").touch()
        (second / "go").touch()
        wait_until(lambda: all(everywhere("cd")))
        worker = everywhere("cd")[1][0][0]
        os.kill(int(process_status(worker)[1]), signal.SIGKILL)
        (first / "go on").touch()
        assert all(node.wait(180) for node in nodes)
    lost = "c" if builds(second, "c") else "d"
    partial = {each.case.model: each for each in read(first / "out.json").benchmarks}
    assert [name for name, each in partial.items() if each.error] == [lost, "wide"]
    (ours,), (theirs,) = everywhere("ab")
    assert set(ours[1:]).isdisjoint(theirs[1:])

    (second / "go on").touch()
    with two_nodes(folders, "--resume") as nodes:
        assert [node.wait(180) for node in nodes] == [0, 0]
    result = read(first / "out.json")
    cases = {each.case.model: each.case for each in result.benchmarks if not each.error}
    assert {name: sum(map(len, everywhere([name]))) for name in cases} == {
        name: 2 if name == lost else 1 for name in [*"abcdef", "wide"]
    }
    assert {cases["a"].rank, cases["b"].rank} == {0, 1} and cases["e"].rank == cases["f"].rank
    assert len(cases["wide"].cores) == len(builds(first, "wide")[0][1:]) == cores
    assert not (second / "out.json").exists()


def test_a_sweep_needs_no_file(cli, model_file):
    sweep = ("--batch-size", "1,8", "--threads", "1,2", "--latency-budget", "60s", "--iter", 6)
    rows = cli("run", model_file("traced.pt"), *sweep, "--format", "json").json["benchmarks"]
    assert [(row["settings"]["inputs"], row["settings"]["threads"]) for row in rows] == [
        (f"{batch}x8:float32", threads) for threads in (1, 2) for batch in (1, 8)
    ]
    assert [row["case"]["sweep"]["place"] for row in rows].count("best") == 1
