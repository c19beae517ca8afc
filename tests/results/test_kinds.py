import json

import pytest
from results_zoo import STORED
from typed_contents import assert_declared

from torchbench_native import read

KINDS = {
    "cold": {"cold"},
    "compare": {"run"},
    "compare-layers": {"profile"},
    "compare-loads": {"load"},
    "count": {"count"},
    "formats": {"form"},
    "load": {"load"},
    "parse": {"log"},
    "profile": {"profile"},
    "profiler": {"profile"},
    "replicas": {"replicas"},
    "run-crashed": {"run"},
    "several": {"run", "count"},
    "trace": {"trace"},
}


@pytest.mark.parametrize("name", KINDS)
def test_the_kind_of_an_older_file_is_inferred(name):
    (path,) = (each for each in STORED if each.stem == name)
    assert '"kind"' not in path.read_text()
    assert {each.kind for each in read(path).benchmarks} == KINDS[name]


def test_an_older_case_has_the_kind_of_its_measure():
    (path,) = (each for each in STORED if each.stem == "suite-baseline")
    benchmarks = read(path).benchmarks
    assert [each.kind for each in benchmarks] == [each.case.measure for each in benchmarks]


@pytest.mark.parametrize(
    ("name", "workload", "observer"),
    [
        ("capacity", "request", None),
        ("cold", "cold_start", None),
        ("formats", "forward", None),
        ("generate", "generate", None),
        ("memory", "train", "memory"),
        ("profile-train", "train", "profile"),
        ("trace", "forward", "trace"),
    ],
)
def test_a_stored_kind_is_split_into_workload_and_observer(name, workload, observer):
    benchmark = read(STORED[0].parents[1] / f"results-1c1fb8b/{name}.json").benchmarks[0]
    assert (benchmark.workload, benchmark.observer) == (workload, observer)


def test_an_unknown_workload_is_kept(tmp_path):
    (path,) = (each for each in STORED if each.stem == "load")
    document = json.loads(path.read_text())
    document["benchmarks"][0]["workload"] = "from a later release"
    (tmp_path / "r.json").write_text(json.dumps(document))
    assert read(tmp_path / "r.json").benchmarks[0].kind == "from a later release"


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_the_declared_contents_describe_older_files(path):
    assert_declared(json.loads(path.read_text()))
