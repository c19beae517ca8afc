"""Programs that follow a released manual keep working. surface.json has the documented names.

A later release may add to any of these, and may change none.
"""

import importlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import surface

import torchbench_native as tb

DATA = Path(__file__).parent.parent / "data"
RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


def assert_takes(function, released):
    """The released parameters keep their places and defaults, and new ones can be left out."""
    now = surface.parameters(function)
    by_place = [
        each for each in released if each[1] in ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
    ]
    assert now[: len(by_place)] == by_place
    assert [each for each in released if each not in now] == []
    assert [name for name, _, default in now if default is None] == [
        name for name, _, default in released if default is None
    ]


def assert_offers(kind, released):
    assert released.keys() - surface.attributes(kind).keys() == set()
    for name, parameters in released.items():
        if parameters is not None:
            assert_takes(getattr(kind, name), parameters)


@pytest.mark.parametrize("path", RELEASED["names"])
def test_names_and_their_parameters(path):
    module, _, name = path.rpartition(".")
    found, released = getattr(importlib.import_module(module), name), RELEASED["names"][path]
    assert module != "torchbench_native" or name in tb.__all__
    if "parameters" in released:
        assert_takes(found, released["parameters"])
    if "attributes" in released:
        assert_offers(found, released["attributes"])
    assert set(released.get("bases", ())) <= {c.__name__ for c in getattr(found, "__mro__", ())}


@pytest.mark.parametrize("name", RELEASED["settings"])
def test_keyword_settings(name, tmp_path):
    """A function looks at its settings' names first, and so gets as far as the missing file."""
    missing = [tmp_path / "missing.pt"] * (2 if name == "compare" else 1)
    with pytest.raises(tb.UsageError, match="does not exist"):
        getattr(tb, name)(*missing, **dict.fromkeys(RELEASED["settings"][name]) | {"arguments": {}})
    with pytest.raises(TypeError, match="unknown setting 'colour'"):
        getattr(tb, name)(*missing, colour=None)


def test_attributes_reachable_from_a_result():
    found = surface.reachable([tb.read(path) for path in DATA.glob("results-3a73ee9/*.json")], {})
    for name, released in RELEASED["result"].items():
        assert_offers(found[name], released)


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command, cli, capfd):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help-all")
    now, released = surface.flags(capfd.readouterr().out), RELEASED["flags"][command]
    for flag, value in released.items():
        has_more_choices = "|" in value and now.get(flag, "").startswith(f"{value}|")
        is_a_list = now.get(flag) == f"{value}[,{value}...]"  # which may be of one
        assert now.get(flag) == value or has_more_choices or is_a_list, flag


def test_notice_codes():
    """test_docs.py holds this page to the codes that the package gives."""
    page = (DATA.parent.parent / "docs/reference.md").read_text().partition("\n## Notices")[2]
    assert set(RELEASED["notices"]) - set(re.findall(r"`(\w+)`", page)) == set()


def test_exit_statuses_of_measurements(cli, tmp_path):
    quick, slow = (tb.read(DATA / "results-3a73ee9/run.json") for _ in range(2))
    for run in slow.benchmarks[0].series[0].runs:
        run.samples = [100 * ns for ns in run.samples]
    tb.write(quick, quick_file := tmp_path / "quick.json")
    tb.write(slow, slow_file := tmp_path / "slow.json")
    assert cli("compare", slow_file, quick_file, "--fail-if-slower", "5%").status == 0
    assert cli("compare", quick_file, slow_file, "--fail-if-slower", "5%").status == 1
    assert cli("run", tmp_path / "missing.pt").status == 2
    assert cli("run", f"{DATA}/suite-3a73ee9/nets.py:broken").status == 3


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        (lambda: 1 / 0, 70),
        (lambda: os.kill(os.getpid(), signal.SIGHUP), 129),
        (lambda: os.kill(os.getpid(), signal.SIGINT), 130),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 143),
    ],
)
def test_exit_statuses_of_faults_and_signals(cli, monkeypatch, trouble, status):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=iter(trouble, "never")))
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
    try:
        assert cli("parse", "-").status == status
    finally:
        signal.signal(signal.SIGHUP, before)


def test_exit_status_when_the_reader_has_gone():
    reading, writing = os.pipe()
    os.close(reading)
    command = [
        sys.executable,
        "-m",
        "torchbench_native",
        "report",
        DATA / "results-3a73ee9/run.json",
    ]
    with os.fdopen(writing) as pipe:
        assert subprocess.run(command, stdout=pipe).returncode == 141
