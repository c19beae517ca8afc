import sys
from pathlib import Path

import pytest
import torch
from results_zoo import STORED

import torchbench_native as tb

DATA = Path(__file__).parent.parent / "data/results-3a73ee9"


def test_pandas_own_statistics_of_the_samples_are_the_summaries():
    result = tb.read(DATA / "compare.json")
    samples = result.to_pandas().groupby("benchmark", sort=False).value
    summaries = result.to_pandas("summaries")
    assert [*samples.count()] == [*summaries.n]
    assert [*samples.max()] == [*summaries.p100]
    (row,) = result.to_pandas("comparisons").itertuples()
    assert (row.interval_low, row.interval_high) == result.comparisons[0].interval


def test_layers_self_times_add_up_to_the_root():
    layers = tb.read(DATA / "profile.json").to_pandas("layers")
    assert layers.self_ns.sum() == pytest.approx(layers.total_ns[layers.depth == 0].item())


@pytest.mark.parametrize("path", [e for e in STORED if e.stem != "count"], ids=lambda e: e.stem)
def test_every_kind_of_result_has_the_same_columns(path):
    columns = ["benchmark", "phase", "process", "sample", "batch", "value", "unit"]
    assert [*tb.read(path).to_pandas()] == columns


def test_what_is_missing_is_named(monkeypatch):
    counted = tb.read(DATA / "count.json")
    with pytest.raises(tb.UsageError, match=r"holds no samples\. Ask for 'layers'"):
        counted.to_pandas()
    with pytest.raises(tb.UsageError, match="Use one of samples, summaries"):
        counted.to_pandas("rows")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(tb.UsageError, match="pip install pandas"):
        counted.to_pandas("layers")


def test_show_takes_a_list(capsys):
    tb.show([tb.read(DATA / "run.json"), tb.read(DATA / "profile.json")], top=1)
    shown = capsys.readouterr().out
    assert "== result 1" in shown and "== result 2" in shown


def test_a_tuple_of_shapes_gives_tensors():
    result = tb.count(lambda a, other: torch.mm(a, other), ("2x3", "other=3x5"))
    assert result.counts.macs == 2 * 3 * 5
    with pytest.raises(tb.UsageError, match="boool"):
        tb.count(torch.mm, ("2x3", "3x5:boool"))


@pytest.mark.parametrize("texts", [("a 4x4 truck", "2x3"), ("12", "1 2"), ("2x3", "none")])
def test_other_strings_stay_text(texts):
    seen = []
    tb.benchmark(lambda *given: seen.append(given), texts, iterations=1, warmup=0)
    assert seen[0] == texts
