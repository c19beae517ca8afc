"""The fixture's assertions and the saved file, without a pytest of their own."""

import msgspec
import pytest
import torch

import torchbench_native as tb
from torchbench_native.pytest_plugin import saved_file
from torchbench_native.pytest_plugin.fixture import Torchbench
from torchbench_native.results.model import Benchmark, Run, Series

x = torch.ones(2, 256)


@pytest.fixture
def fixture():
    return Torchbench("a.py::test", [], disabled=False, max_time=None)


def test_a_training_budget_is_of_the_whole_step(fixture):
    """With AdamW, a step holds the weights, their gradients and two moments: four times 256 KiB."""
    model = torch.nn.Linear(256, 256, bias=False)
    with pytest.raises(AssertionError, match="Over the limit: memory"):
        fixture.assert_within(model, x, memory=4 * 256 * 256 * 4 - 1, phase="train")
    result = fixture.assert_within(
        model, x, memory="3MB", latency="5s", phase="train", iterations=20
    )
    assert result.benchmarks[0].kind == "train"


@pytest.mark.parametrize(
    "settings",
    [
        {"macs": 1e9, "phase": "train"},
        {"memory": "1GB", "phase": "load"},
        {"memory": "1GB", "replicas": 2},
        {"memory": "1GB", "margin": 0.1},
    ],
    ids=str,
)
def test_a_setting_that_a_budget_cannot_apply_is_refused(fixture, settings):
    with pytest.raises(tb.UsageError, match=[*settings][1]):
        fixture.assert_within(torch.nn.ReLU(), x, **settings)


def test_new_nan_fails_even_where_doubt_only_warns(fixture, tmp_path):
    tb.write(tb.benchmark(torch.neg, x, 3), tmp_path / "old.json")
    for rival in ({"than": torch.neg, "layers": False}, {"baseline": tmp_path / "old.json"}):
        with pytest.raises(AssertionError, match="NaN or infinity where"):
            fixture.assert_no_slower(lambda x: x / 0, x, iterations=3, strict=False, **rival)


def result_of(times, cpu):
    series = {name: [Series("forward", "ns", [Run(0, samples=[ns])])] for name, ns in times.items()}
    return tb.Result([Benchmark(name, {}, own) for name, own in series.items()], {"cpu": cpu})


@pytest.mark.parametrize(
    ("before", "ran", "after"),
    [
        ({"::a": 1, "::b": 1}, {"::a": False}, {"::a": 2, "::b": 1}),
        ({"::a": 1, "::b": 1}, {"::a": True, "::c": True}, {"::a": 1, "::b": 1, "::c": 2}),
        ({"from run": 1}, {"::a": True, "::b": False}, {"from run": 1, "::b": 2}),
    ],
)
def test_a_run_adds_to_the_file_and_keeps_every_baseline(tmp_path, before, ran, after):
    """`ran` says whether each test has the file as its baseline. They all measured 2."""
    path, saved = str(tmp_path.resolve() / "speed.json"), result_of(before, "old")
    entries = [
        saved_file.Entry(name, result_of({name: 2}, "new"), "", path if uses else None)
        for name, uses in ran.items()
    ]
    whole = saved_file.merged(saved_file.to_save(entries, path, saved), saved)
    whole = msgspec.json.decode(msgspec.json.encode(whole), type=tb.Result)
    assert {each.name: each.headline.samples[0] for each in whole.benchmarks} == after
    for each in whole.benchmarks:
        cpu = (each.environment or whole.environment)["cpu"]
        assert cpu == ("old" if after[each.name] == 1 else "new")
