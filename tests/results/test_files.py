import json
import os

import pytest

from torchbench_native import Result, UsageError, read, write
from torchbench_native.results.model import Benchmark, Run, Series


@pytest.fixture
def result():
    series = Series("load", "ns", [Run(0, [900], [100_000, 110_000, 130_000, 170_000, 400_000])])
    return Result([Benchmark("m\u00e9", {"format": "torchscript"}, [series])], {"torch": "2.13"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_round_trip_even_through_an_editor(result, tmp_path, encoding):
    path = tmp_path / "r.json"
    write(result, path)
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert read(path) == result


def test_summaries_are_recomputed(result, tmp_path):
    document = result.to_dict()
    document["benchmarks"][0]["series"][0]["summary"]["p50"] = 1
    (tmp_path / "r.json").write_text(json.dumps(document))
    assert read(tmp_path / "r.json").summary.p50 == 130_000


def test_pep_report_is_in_microseconds(result, tmp_path):
    write(result, tmp_path / "r.pep.json")
    entry = json.loads((tmp_path / "r.pep.json").read_text())["data"]["NET latency"]
    assert (entry["unit"], entry["values"], entry["num_runs"]) == (
        "us",
        [100, 110, 130, 170, 400],
        5,
    )
    assert list(entry["summary"]) == [
        "mean",
        "p0",
        "p10",
        "p50",
        "p90",
        "p100",
        "stdev",
        "MAD",
        "cv",
    ]
    assert entry["summary"]["stdev"] == 111.60645142642964


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ('{"schema": 1, "benchm', "damaged"),
        ('{"schema": 2, "benchmarks": "new"}', "Upgrade"),
        ('{"meta": {}, "data": {}}', "PEP report"),
        ('{"schema": 1, "benchmarks": [{"name": 3}]}', r"benchmarks\[0\].name"),
    ],
)
def test_unreadable_results(tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read(tmp_path / "r.json")


def test_a_failed_write_keeps_the_old_file(result, tmp_path, monkeypatch):
    def full_disk(_descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "r.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(UsageError, match="No space"):
        write(result, tmp_path / "r.json")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("r.json", "old")]


def test_writing_through_a_link_keeps_the_link(result, tmp_path):
    (tmp_path / "link.json").symlink_to("real.json")
    write(result, tmp_path / "link.json")
    assert (tmp_path / "link.json").is_symlink() and read(tmp_path / "real.json") == result


def test_repr_is_short_and_has_a_unit(result):
    assert repr(result) == "<Result m\u00e9 load: median 130.0 us, 5 samples>"
