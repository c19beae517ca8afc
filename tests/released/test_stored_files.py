"""What released versions stored opens whole, is shown in every format, and resumes.

Each folder of tests/data is named after the commit that wrote it.
"""

import json
import shutil
from pathlib import Path

import pytest

import torchbench_native as tb
from torchbench_native.workflows.common.journal import Journal

DATA = Path(__file__).parent.parent / "data"
each_stored_result = pytest.mark.parametrize(
    "path", sorted(DATA.glob("results-*/*.json")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)


def assert_holds(opened, stored):
    """A later release may add keys. Summaries are computed again from the samples."""
    if isinstance(stored, dict):
        for key in stored.keys() - ({"summary"} if "runs" in stored else set()):
            assert_holds(opened[key], stored[key])
    elif isinstance(stored, list):
        for pair in zip(opened, stored, strict=True):
            assert_holds(*pair)
    else:
        assert opened == stored


@each_stored_result
def test_results_open_whole(path):
    assert_holds(tb.read(path).to_dict(), json.loads(path.read_text()))


def test_keys_that_a_program_added_to_a_result_are_kept(tmp_path):
    result = tb.read(DATA / "results-3a73ee9/run.json")
    benchmark = result.benchmarks[0]
    for facts in (result.environment, benchmark.model, benchmark.settings, benchmark.metrics):
        facts["commit"] = {"hash": "abc", "dirty": False}
    tb.write(result, tmp_path / "r.json")
    assert tb.read(tmp_path / "r.json") == result


@each_stored_result
def test_results_are_shown_in_each_format(path, cli):
    result = tb.read(path)
    first = result.benchmarks[0]
    name = result.bisection.model if result.bisection else (first.origin or first).name
    name = first.case.model if first.case else name
    for form in ("table", "markdown", "csv", "html"):
        outcome = cli("report", path, "--format", form)
        assert outcome.status == 0, outcome.err
        assert form == "csv" or Path(name).name in outcome.out.replace("\\", ""), form
    assert result._repr_html_() and repr(result)


def test_a_pytest_baseline_is_compared_with():
    baseline = DATA / "results-1c1fb8b/pytest-baseline.json"
    (comparison,) = tb.compare(baseline, baseline).comparisons
    assert comparison.ratio == 1


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "project-1c1fb8b", tmp_path / "moved"))


def test_a_suite_with_training_resumes_without_measuring(project):
    measured = []
    result = tb.run_suite("nightly.toml", resume=True, progress=measured.append)
    assert measured == []
    assert samples_by_case(result) == samples_by_case(tb.read(DATA / "results-1c1fb8b/suite.json"))


def test_the_progress_of_a_bisection_opens(project):
    (path,) = Path("bisect-progress").iterdir()
    saved = Journal("bisect-progress", path.name.partition(".")[0])
    (group,) = saved.read(saved.latest_run()).values()
    stored = json.loads(path.read_text())["result"]
    assert_holds({"bisection": None} | group.result.to_dict(), stored)


def test_kept_files_run_and_may_be_built_again(project):
    assert tb.benchmark("kept/frozen.pt", "2x8", 2).summary.n == 2
    effort = {"starts": 1, "iterations": 2, "warmup": 0}
    result = tb.compare_formats("nets.py:small", "2x8", only=["frozen"], keep="kept", **effort)
    assert [each.error for each in result.benchmarks] == [None, None]


@pytest.fixture
def suite(tmp_path):
    return shutil.copytree(DATA / "suite-3a73ee9", tmp_path / "moved") / "nightly.toml"


def samples_by_case(result):
    return {each.name: [series.runs for series in each.series] for each in result.benchmarks}


def test_a_finished_suite_resumes_without_measuring(suite):
    measured = []
    result = tb.run_suite(suite, resume=True, progress=measured.append)
    stored = tb.read(DATA / "results-3a73ee9/suite-baseline.json")
    assert measured == []
    assert samples_by_case(result) == samples_by_case(stored)
    assert [each.ratio for each in result.comparisons] == [c.ratio for c in stored.comparisons[:2]]


def test_a_killed_suite_measures_only_the_rest(suite):
    (progress,) = suite.with_suffix(".progress").iterdir()
    *finished, cold, _failed, _end = progress.read_bytes().splitlines(keepends=True)
    progress.write_bytes(b"".join(finished) + cold[:100])
    measured = []
    result = tb.run_suite(suite, resume=True, progress=measured.append)
    assert [line.split(":")[0] for line in measured] == ["[13/14] demo cold", "[14/14] broken run"]
    assert [each.name for each in result.benchmarks if each.error] == ["broken run"]
