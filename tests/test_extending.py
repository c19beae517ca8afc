"""A new runtime, workload or metric takes one file (in support/toys) and one registration."""

import ast
import re
from pathlib import Path

import openpyxl
import pytest

from torchbench_native import compare, read, report, spec
from torchbench_native.report.outputs import OUTPUTS
from torchbench_native.results import metrics, workloads
from torchbench_native.results.model import Run
from torchbench_native.runtimes import registry

QUICK = ("--input", "2x8", "--iter", 12, "--warmup", 1)
MS = 1e6
EVERY = [each for each in OUTPUTS.values() if each.needs != "profile"]


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    from toys import toy_metric, toy_runtime, toy_workload

    registry.RUNTIMES.append(toy_runtime.Toy())
    workloads.WORKLOADS.append(toy_workload.CHAIN)
    toy_metric.declare()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quick.toy").write_text("TOY1 1000")
    (tmp_path / "slow.toy").write_text("TOY1 20000")
    yield
    registry.RUNTIMES.pop()
    workloads.WORKLOADS.pop()
    del metrics.METRICS["toy_joules"]


def saved_in_every_format(cli, *words):
    """Each must name the model. A Chrome trace is for profiles."""
    suffixes = [each.suffix for each in EVERY]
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


def test_its_parts_and_the_metric_are_labelled_in_every_output(cli):
    result = saved_in_every_format(cli, "run", "slow.toy", "--phase", "chain", *QUICK)
    book = openpyxl.load_workbook("result.xlsx")
    texts = {
        each.suffix: Path(f"result{each.suffix}").read_text(errors="replace") for each in EVERY
    }
    texts[".xlsx"] = str([row for sheet in book for row in sheet.values])
    texts["notebook"] = result._repr_html_()
    for name, text in texts.items():
        # Readers get labels. Programs get the series' names, which do not change with our wording.
        is_for_readers = name in (".txt", ".md", ".html", "notebook")
        parts = ("leading call", "trailing calls") if is_for_readers else ("head", "tail")
        assert all(part in text for part in parts), name
        if name != ".samples.csv":
            assert ("toy_joules" if name == ".json" else "toy energy") in text, name
    (benchmark,) = result.benchmarks
    joules = 10 * benchmark.series[0].summary.mean / 1e9
    assert re.search(rf"toy energy +{joules:.3f} J +at 10 W", texts[".txt"])


def test_saved_results_get_a_verdict_on_each_part_with_the_check_of_total_time(cli):
    for name in ("quick", "slow"):
        assert cli("run", f"{name}.toy", "--phase", "chain", *QUICK, f"-o{name}.json").status == 0
    outcome = cli("compare", "quick.json", "slow.json", "--fail-if-slower", "50%")
    assert outcome.status == 1
    for label in ("leading call", "trailing calls"):
        assert re.search(rf"B, for {label}, is [\d.]+x slower", outcome.out)
    # Every fourth call takes far longer, which leaves the median as it was.
    steady, spiky = read("quick.json"), read("quick.json")
    for result, spike in ((steady, 1), (spiky, 40)):
        for series in result.benchmarks[0].series:
            runs = (
                [MS * (spike if i % 4 == 0 else 1) + i + p for i in range(80)] for p in range(8)
            )
            series.runs = [Run(process, [], samples) for process, samples in enumerate(runs)]
    found = compare(steady, spiky).comparisons
    assert [(each.verdict, each.statistic) for each in found] == [("slower", "total")] * 2


def test_no_report_branches_on_a_kind():
    for path in Path(report.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        assert not [n for n in nodes if isinstance(n, ast.Attribute) and n.attr == "kind"], path


def test_a_sweep(cli):
    outcome = cli("run", "slow.toy", "--phase", "chain", "--batch-size", "1,64", *QUICK)
    shown = " ".join(outcome.out.split())
    found = re.search(r"size 64 \(([\d.,]+) items/s, ([\d.]+) ms per call", shown)
    assert found, shown
    rate, call = found.groups()
    assert float(call) >= 3 * 20 and 0 < float(rate.replace(",", "")) <= 64 / 0.060
    assert "items/s" in outcome.out.splitlines()[1]


def test_compare(cli):
    words = ("compare", "quick.toy", "slow.toy", "--phase", "chain", *QUICK)
    result = saved_in_every_format(cli, *words)
    verdicts = [(each.phase, each.verdict) for each in result.comparisons]
    assert verdicts == [("head", "slower"), ("tail", "slower")]
    assert result.comparisons[0].output_difference == {"max_abs": 0, "max_rel": 0}
    assert result.benchmarks[1].series[0].summary.p0 >= 3 * 20 * MS


def test_a_suite(cli, tmp_path):
    (tmp_path / "s.toml").write_text(
        'measure = ["chain", "run", "load"]\ninput = "2x8"\niter = 12\nwarmup = 1\n'
        '[[model]]\npath = "quick.toy"\n[[model]]\npath = "slow.toy"\nagainst = "quick.toy"\n'
    )
    result = saved_in_every_format(cli, "suite", "s.toml")
    assert [each.kind for each in result.benchmarks] == ["chain", "run", "load"] * 2
    assert [each.phase for each in result.comparisons] == ["head", "tail", "forward", "load"]
    assert result.benchmarks[3].series[0].summary.p0 >= 3 * 20 * MS


def test_the_workload_on_another_runtime_and_under_an_observer(tmp_path):
    """Three calls of an 8 by 8 product on 2 rows."""
    import torch

    from torchbench_native.options import StoppingOptions
    from torchbench_native.syntax.inputs import parse_inputs
    from torchbench_native.workflows.layers import count

    settings = {"inputs": parse_inputs(["2x8"]), "workload": workloads.WORKLOADS[-1]}
    chained = spec.make_spec(torch.nn.Linear(8, 8), **settings)
    assert count(chained, StoppingOptions()).counts.macs == 3 * 2 * 8 * 8


def test_a_cold_start_of_the_runtime(cli):
    words = ("load", "slow.toy", "--cold", "--iter", 1, "--input", "2x8", "--format", "json")
    series = {each["phase"]: each for each in cli(*words).json["benchmarks"][0]["series"]}
    assert series["first_forward"]["summary"]["p50"] >= 20 * MS
