"""Nothing is said twice, and nothing is said about what the user asked for."""

import pytest

FACTORY = """
import os, torch

def build():
    print("building the model")
    if os.path.exists("built") and os.path.exists("fails later"):
        print("what went wrong")
        os.abort()
    open("built", "w").close()
    return torch.nn.Linear(4, 4)
"""
RUN = "run", "net.py:build", "--input", "1x4", "--iter", 6, "--warmup", 0


@pytest.fixture(autouse=True)
def factory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(FACTORY)


def test_a_factory_is_heard_once(cli):
    outcome = cli(*RUN, "--processes", 3)
    assert (outcome.status, outcome.err.count("building the model")) == (0, 1)


def test_a_later_process_is_heard_if_it_fails(cli, tmp_path):
    (tmp_path / "fails later").touch()
    outcome = cli(*RUN, "--processes", 3)
    assert outcome.status == 3 and "what went wrong" in outcome.err


def test_one_process_gets_no_notice_if_it_was_asked_for(cli):
    notices = cli(*RUN, "--processes", 1, "--format", "json").json["notices"]
    assert "few_processes" not in [each["code"] for each in notices]


@pytest.mark.parametrize("command", ["run", "profile", "compare", "count"])
def test_the_inputs_are_shown_once(cli, command):
    effort = () if command == "count" else ("--iter", 2, "--warmup", 0)
    outcome = cli(command, "--demo", *effort)
    assert (outcome.out + outcome.err).count("1x3x32x32:float32") == 1
    assert "random values" in outcome.out and "random values" not in outcome.err
