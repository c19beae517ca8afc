"""Each test runs a real pytest, which finds the plugin as it would a user's."""

import itertools
import subprocess
import sys

import pytest
from projects import layers

import torchbench_native as tb

HEAD = """
import time, pytest, torch

class Wait(torch.nn.Module):
    def __init__(self, ms):
        super().__init__()
        self.ms = ms

    def forward(self, x):
        CALLS.append(id(self))
        time.sleep(self.ms / 1000)
        return x

def net(ms):
    return torch.nn.Sequential(torch.nn.Linear(1000, 1000, bias=False), Wait(ms))

x, CALLS = torch.ones(1, 1000), []
"""


@pytest.fixture
def run(project):
    def run_pytest(tests, *flags, head=HEAD):
        project.write({"test_it.py": head + tests, "pytest.ini": ""})
        command = [sys.executable, "-m", "pytest", "-rA", "test_it.py", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run_pytest


def outcomes(output):
    lines = (line.split() for line in output.splitlines() if line.startswith(("PASSED", "FAILED")))
    return {words[1].partition("::test_")[2]: words[0] for words in lines}


def test_comparisons(run, project):
    project.start(ms=2)
    project.write({"layers.py": layers(ms=40)})
    output = run("""
def test_faster(torchbench):
    torchbench.assert_no_slower(net(2), x, than=net(40), iterations=24)
def test_slower(torchbench):
    torchbench.assert_no_slower(net(40), x, than=net(2), iterations=24)
def test_allowed(torchbench):
    with pytest.raises(Exception, match="such as 0.05"):
        torchbench.assert_no_slower(net(40), x, than=net(2), by=5)
    torchbench.assert_no_slower(net(40), x, than=net(32), iterations=24, by="90%")
def test_revision(torchbench):
    torchbench.assert_no_slower("model.py:build", "1x2", against="HEAD", iterations=24)
def test_undecided(torchbench):
    torchbench.assert_no_slower(net(2), x, than=net(2), iterations=1)
def test_lenient(torchbench):
    with pytest.warns(pytest.PytestWarning, match="Possibly over"):
        torchbench.assert_no_slower(net(2), x, than=net(2), iterations=1, strict=False)
""")
    failed = dict.fromkeys(["slower", "revision", "undecided"], "FAILED")
    passed = dict.fromkeys(["faster", "allowed", "lenient"], "PASSED")
    assert outcomes(output) == failed | passed, output
    assert "x slower (" in output and "1 Wait" in output and "wait Wait" in output
    table = output.partition("= torchbench =")[2]
    assert "test_it.py::test_faster" in table and "passed: " in table


def test_budgets(run):
    """The layer has a million weights of 4 bytes, and as many multiply-adds."""
    output = run("""
@pytest.mark.parametrize("name, budget", [
    ("macs", 1_000_000), ("macs", 999_999), ("memory", "4.1MB"), ("memory", 4_000_000),
    ("latency", "1s"), ("latency", "1ms"), ("latency", 20)])
def test_it(torchbench, name, budget):
    torchbench.assert_within(net(5), x, **{name: budget}, iterations=40)
""")
    passed = [name for name, outcome in outcomes(output).items() if outcome == "PASSED"]
    assert passed == ["it[macs-1000000]", "it[memory-4.1MB]", "it[latency-1s]"], output
    assert "Over the limit: 1,000,000 MACs, budget 999,999" in output
    assert "The slowest layers" in output and "not a time with its unit" in output


def test_one_file_holds_all_results_and_becomes_the_baseline(run):
    tests = """
def test_twice(torchbench):
    torchbench(net(0), x, iterations=5)
    torchbench(net(0), x, iterations=6)
@pytest.mark.parametrize("ms", [{}, {}], ids="ab")
def test_saved(torchbench, ms):
    torchbench.assert_no_slower(net(ms), x, baseline="saved.json", iterations=20)
"""
    first = run(tests.format(5, 60), "--torchbench-json=saved.json")
    assert "--torchbench-json saved.json to create the baseline" in first
    counts = {
        e.name.partition("::")[2]: e.headline.summary.n for e in tb.read("saved.json").benchmarks
    }
    assert counts == {
        "test_saved[a]": 20,
        "test_saved[b]": 20,
        "test_twice": 5,
        "test_twice (2)": 6,
    }
    saved = tb.read("saved.json")
    second = outcomes(run(tests.format(60, 5), "--torchbench-json=saved.json"))
    assert tb.read("saved.json") == saved
    assert "The baseline differs in inputs" in run(tests.format(0, 0) + "x = torch.ones(2, 1000)")
    assert second == {"twice": "PASSED", "saved[a]": "FAILED", "saved[b]": "PASSED"}


def test_disabled_it_calls_each_model_once(run):
    output = run(
        """
def test_it(torchbench):
    models = [net(5) for _ in range(4)]
    torchbench(models[0], x)
    torchbench.assert_no_slower(models[1], x, than=models[2], margin=0.02)
    torchbench.assert_within(models[3], x, latency="1ns")
    assert [CALLS.count(id(each[1])) for each in models] == [1, 1, 1, 1]
""",
        "--torchbench-disable",
    )
    assert outcomes(output) == {"it": "PASSED"} and "= torchbench =" not in output, output


@pytest.mark.parametrize(("flag", "ran"), [("skip", "plain"), ("only", "timed")])
def test_choosing_tests(run, flag, ran):
    tests = "def test_plain(): pass\ndef test_timed(torchbench): pass"
    assert outcomes(run(tests, f"--torchbench-{flag}", head="")) == {ran: "PASSED"}


def test_a_file_that_cannot_be_written_is_refused_first(run):
    output = run("def test_it(): pass", "--torchbench-json=nowhere/r.json", head="")
    assert "cannot be written" in output and not outcomes(output)


def test_unused_it_imports_nothing_more(run):
    output = run(
        "def test_it():\n"
        "    ours = {name for name in sys.modules if name.startswith(('torch', 'numpy', 'rich'))}\n"
        "    assert ours == {'torchbench_native', 'torchbench_native.pytest_plugin'}",
        head="import sys\n",
    )
    assert outcomes(output) == {"it": "PASSED"}, output


def test_under_xdist_nothing_runs_beside_a_measurement(run, project):
    tests = """
@pytest.fixture(autouse=True)
def noted(request):
    began = time.monotonic()
    yield
    with open("spans", "a") as spans:
        print(began, time.monotonic(), "timed" in request.node.name, file=spans)
@pytest.mark.parametrize("n", range(3))
def test_timed(torchbench, n):
    torchbench(net(20), x, iterations=10)
@pytest.mark.parametrize("n", range(12))
def test_plain(n):
    time.sleep(0.1)
def test_late(request):
    request.getfixturevalue("torchbench")
"""
    output = run(tests, "-n2", "--torchbench-json=all.json")
    assert "1 failed, 15 passed" in output and "takes `torchbench` as an argument" in output
    assert len(tb.read("all.json").benchmarks) == 3
    spans = [line.split() for line in (project.root / "spans").read_text().splitlines()]
    for first, second in itertools.permutations(spans, 2):
        if first[2] == "True":
            assert float(first[1]) < float(second[0]) or float(second[1]) < float(first[0])
