"""Files that 3a73ee9 wrote open whole, resume, and are shown as they were.

After a change to an output that you meant, run this with REWRITE_SHOWN=1 and read git's diff.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
from results_zoo import STORED
from visible_text import visible_text

import torchbench_native as tb

DATA = Path(__file__).parent.parent / "data"
each_stored_result = pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)


def without_summaries(document):
    for benchmark in document["benchmarks"]:
        for series in benchmark["series"]:
            del series["summary"]
    return document


@each_stored_result
def test_results_open_whole(path):
    stored = without_summaries(json.loads(path.read_text()))
    opened = without_summaries(tb.read(path).to_dict())
    for benchmark in opened["benchmarks"]:
        del benchmark["kind"]  # added since, as are those below
    for comparison in opened["comparisons"]:
        added = "shape statistic other_ratio other_interval seconds by_reference reference_ratio"
        for key in [*added.split(), "output_fault"]:
            del comparison[key]
    assert opened == stored


def test_keys_that_a_program_added_to_a_result_are_kept(tmp_path):
    result = tb.read(DATA / "schema-1/run.json")
    benchmark = result.benchmarks[0]
    for facts in (result.environment, benchmark.model, benchmark.settings, benchmark.metrics):
        facts["commit"] = {"hash": "abc", "dirty": False}
    tb.write(result, tmp_path / "r.json")
    assert tb.read(tmp_path / "r.json") == result


@each_stored_result
def test_what_is_shown(path, cli):
    def printed(*flags):
        outcome = cli("report", path, *flags)
        assert outcome.status == 0
        return outcome.out.replace("\r\n", "\n")

    table = cli("report", path)
    views = {
        "standard output": table.out,
        "standard error": table.err,
        "markdown": printed("--format", "markdown"),
        "csv": printed("--format", "csv"),
        "html": visible_text(printed("--format", "html")).replace(tb.__version__, "VERSION"),
        "notebook": visible_text(tb.read(path)._repr_html_()),
        "repr": f"{tb.read(path)!r}\n",
    }
    shown = "".join(f"======== {name}\n{text}" for name, text in views.items())
    expected = DATA / "shown" / f"{path.stem}.txt"
    if os.environ.get("REWRITE_SHOWN"):
        expected.write_text(shown, "utf-8")
    assert shown == expected.read_text("utf-8")


@pytest.fixture
def suite(tmp_path):
    return shutil.copytree(DATA / "released-suite", tmp_path / "moved") / "nightly.toml"


def samples_by_case(result):
    return {each.name: [series.runs for series in each.series] for each in result.benchmarks}


def test_a_finished_suite_resumes_without_measuring(suite):
    measured = []
    result = tb.run_suite(suite, resume=True, progress=measured.append)
    stored = tb.read(DATA / "schema-1/suite-baseline.json")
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
