"""A new runtime and a new workload each take one file (in toys/) and one registration."""

import re

import pytest

from torchbench_native import read, spec
from torchbench_native.report.outputs import OUTPUTS
from torchbench_native.runtimes import registry

QUICK = ("--input", "2x8", "--iter", 12, "--warmup", 1)
MS = 1e6


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    from toys.toy_runtime import Toy

    registry.RUNTIMES.append(Toy())
    spec.WORKLOADS.append(spec.Workload("chain", "chain", "toys.toy_workload:Chain"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quick.toy").write_text("TOY1 1000")
    (tmp_path / "slow.toy").write_text("TOY1 20000")
    yield
    registry.RUNTIMES.pop()
    spec.WORKLOADS.pop()


def saved_in_every_format(cli, *words):
    """Each must name the model. A Chrome trace is for profiles."""
    suffixes = [each.suffix for each in OUTPUTS.values() if each.needs != "profile"]
    outcome = cli(*words, *(f"-oresult{suffix}" for suffix in suffixes))
    assert outcome.status == 0, outcome.err
    for suffix in suffixes:
        with open(f"result{suffix}", "rb") as file:
            assert (b"PK" if suffix == ".xlsx" else b"slow") in file.read(), suffix
    assert "slow" in read("result.json")._repr_html_()
    return read("result.json")


def test_run(cli):
    result = saved_in_every_format(cli, "run", "slow.toy", "--phase", "chain", *QUICK)
    (benchmark,) = result.benchmarks
    assert (benchmark.kind, benchmark.series[0].phase) == ("chain", "chain")
    assert (benchmark.model["format"], benchmark.settings["runtime"]) == ("toy", "toy")
    assert result.summary.n == 12 and result.summary.p0 >= 3 * 20 * MS


def test_a_sweep(cli):
    outcome = cli("run", "slow.toy", "--phase", "chain", "--batch-size", "1,64", *QUICK)
    rate, call = re.search(r"batch 64 \(([\d.]+) items/s, ([\d.]+) ms a call", outcome.out).groups()
    assert float(call) >= 3 * 20 and 0 < float(rate) <= 64 / 0.060
    assert "items/s" in outcome.out.splitlines()[1]


def test_compare(cli):
    words = ("compare", "quick.toy", "slow.toy", "--phase", "chain", *QUICK)
    result = saved_in_every_format(cli, *words)
    (comparison,) = result.comparisons
    assert (comparison.phase, comparison.verdict) == ("chain", "slower")
    assert comparison.output_difference == {"max_abs": 0, "max_rel": 0}
    assert result.benchmarks[1].series[0].summary.p0 >= 3 * 20 * MS


def test_a_suite(cli, tmp_path):
    (tmp_path / "s.toml").write_text(
        'measure = ["chain", "run", "load"]\ninput = "2x8"\niter = 12\nwarmup = 1\n'
        '[[model]]\npath = "quick.toy"\n[[model]]\npath = "slow.toy"\nagainst = "quick.toy"\n'
    )
    result = saved_in_every_format(cli, "suite", "s.toml")
    assert [each.kind for each in result.benchmarks] == ["chain", "run", "load"] * 2
    assert [each.phase for each in result.comparisons] == ["chain", "forward", "load"]
    assert result.benchmarks[3].series[0].summary.p0 >= 3 * 20 * MS


def test_the_workload_on_another_runtime_and_under_an_observer(tmp_path):
    """Three calls of an 8 by 8 product on 2 rows."""
    import torch

    from torchbench_native.options import StoppingOptions
    from torchbench_native.syntax.inputs import parse_inputs
    from torchbench_native.workflows.layers import count

    settings = {"inputs": parse_inputs(["2x8"]), "workload": spec.WORKLOADS[-1]}
    chained = spec.make_spec(torch.nn.Linear(8, 8), **settings)
    assert count(chained, StoppingOptions()).counts.macs == 3 * 2 * 8 * 8


def test_a_cold_start_of_the_runtime(cli):
    words = ("load", "slow.toy", "--cold", "--iter", 1, "--input", "2x8", "--format", "json")
    series = {each["phase"]: each for each in cli(*words).json["benchmarks"][0]["series"]}
    assert series["first_forward"]["summary"]["p50"] >= 20 * MS
