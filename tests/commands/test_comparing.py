"""Scripts in comparisons, revisions, suites and traces."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from user_scripts import BY_HAND, line_with, write

from torchbench_native import system

LOOP = """
size, workers, extra_ms = map(int, sys.argv[1:])
layer = nn.Linear(4, 2)
for batch in DataLoader(Rows(ms=0), size, num_workers=workers):
    layer(batch).sum().backward()
    time.sleep(0.004)
    time.sleep(extra_ms / 1000)  # the change
"""
ONCE = ("--iter", 4, "--warmup", 0, "--processes", 1)


def test_a_slower_command_with_its_part_and_its_line(cli, tmp_path):
    start = shlex.join(write(tmp_path, LOOP))
    outcome = cli("compare", f"{start} 4 0 0", f"{start} 4 0 40", "--max-time=2", "-o=r.json")
    (found,) = json.loads(Path("r.json").read_text())["comparisons"]
    assert found["verdict"] == "slower" and found["replicates"] >= 3
    assert max(found["parts"], key=lambda each: each["difference_ns"])["path"] == "other"
    assert found["lines"][0]["path"] == f"train.py:{line_with('train.py', 'the change')}"
    # The script sets no seed, so its losses agree only because we do.
    assert "first losses are identical" in outcome.out and "malloc" in outcome.out


def test_steps_of_different_sizes_are_compared_by_sample(cli, tmp_path):
    start = shlex.join(write(tmp_path, LOOP))
    outcome = cli("compare", f"{start} 2 0 100", f"{start} 16 0 100", *ONCE, "--format=json")
    (found,) = outcome.json["comparisons"]
    assert found["per_sample"] and found["ratio"] == pytest.approx(2 / 16, rel=0.4)
    assert found["output_difference"] is None


def test_a_held_loader_does_not_hide_the_wait_for_data(cli, tmp_path):
    body = """
    layer = nn.Linear(4, 2)
    def slowly(rows):
        time.sleep(0.08)
        return torch.stack(rows)
    for batch in DataLoader(Rows(ms=0), 2, num_workers=2, collate_fn=slowly):
        layer(batch).sum().backward()
    """
    command = shlex.join(write(tmp_path, body))
    for each in cli("compare", command, command, *ONCE, "--format=json").json["benchmarks"]:
        # Two workers deliver a batch every 40 ms. A hidden wait would give about 1 ms.
        assert each["series"][0]["summary"]["p50"] > 30e6


def test_commands_that_do_not_fit_together_take_turns(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(system, "available_bytes", lambda: 1e6)
    lock = "import fcntl; fcntl.flock(held := open('.lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
    command = shlex.join(write(tmp_path, lock + BY_HAND))
    found = cli("compare", command, command, *ONCE, "--iter=1", "--format=json").json
    assert "whole_turns" in {each["code"] for each in found["notices"]}


def test_each_revision_runs_its_own_script(cli, project):
    body = "import settings\n" + BY_HAND + "    time.sleep(settings.SECONDS)\n"
    words = write(project.root, body)
    project.commit({"settings.py": "SECONDS = 0.002"})
    Path("settings.py").write_text("SECONDS = 0.1  # slower")
    found = cli("compare", "--against=HEAD", *ONCE, "--format=json", "--", *words).json
    assert found["comparisons"][0]["ratio"] > 3


def test_a_suite_and_a_trace(cli, tmp_path):
    words = write(tmp_path, BY_HAND)
    Path("suite.toml").write_text(f"iter = 3\n[[model]]\ncommand = '{sys.executable} train.py'\n")
    (case,) = cli("suite", "suite.toml", "--format=json").json["benchmarks"]
    assert (case["workload"], case["series"][0]["summary"]["n"]) == ("script", 3)
    outcome = cli("trace", "--", *words)
    assert "aten::linear" in outcome.out and "backward" in outcome.out
    assert len([*Path("traces").glob("*.pt.trace.json")]) == 1
