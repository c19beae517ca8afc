import subprocess
import sys

import pytest
from projects import layers
from visible_text import visible_text

import torchbench_native as tb

FAST, SLOW = layers(ms=5), layers(ms=60)
MODEL = "model.py:build", "--input=1x2", "--iter=36", "--warmup=1", "--margin=20%"


@pytest.fixture
def hashes(project):
    """The second is broken, and the fourth is the first slow one."""
    commits = [project.start(ms=5), project.commit({"layers.py": "import missing"})]
    commits.append(project.commit({"layers.py": FAST}))
    commits.append(project.commit({"layers.py": SLOW}, "Wait <b>longer</b>"))
    return commits


def test_a_killed_search_resumes_and_names_the_commit_and_the_layer(project, hashes, cli, tmp_path):
    words = ["bisect", *MODEL, "--good", hashes[0], "--progress-dir", tmp_path / "progress"]
    before, command = project.snapshot(), [sys.executable, "-m", "torchbench_native", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as killed:
        assert any(line.startswith("[1]") for line in killed.stderr)
        killed.kill()
    assert project.snapshot() == before
    outcome = cli(*words, "-o", "../found.json", "-o", "../found.html", "-o", "../found.xlsx")
    assert outcome.status == 0 and project.snapshot() == before
    assert "from the earlier run" in outcome.err and not [*(tmp_path / "progress").iterdir()]
    result = tb.read("../found.json")
    assert (result.bisection.first_slow, [*result.bisection.skipped]) == (hashes[3], [hashes[1]])
    assert result.comparisons[0].baseline == f"model.py:build at {hashes[2][:7]}"
    assert result.comparisons[0].layers[0].path == "wait"
    page = (tmp_path / "found.html").read_text()
    assert (page.count('class="point"'), page.count('class="cross"')) == (3, 1)
    markdown = cli("report", "../found.json", "--format=markdown").out
    for shown in (outcome.out, visible_text(page), markdown):
        assert f"First slow commit, {hashes[3][:7]}" in shown and "wait" in shown
    assert "Wait <b>longer</b>" in visible_text(page)
    assert cli("report", "../found.json", "--format=json").json["bisection"]["finished"]


def test_it_goes_into_a_merged_branch_and_takes_loads(project):
    def slow_to_build(ms):
        return {"model.py": f"import time, torch\ndef build():\n time.sleep({ms}e-3)\n return abs"}

    good = project.commit(slow_to_build(5))
    project.git("checkout", "-b", "topic")
    culprit = project.commit(slow_to_build(60))
    project.commit()
    project.git("checkout", "main")
    project.git("merge", "--no-ff", "topic", "-m", "Merge")
    result = tb.bisect("model.py:build", good=good, phase="load", iterations=24, margin=0.2)
    assert (result.bisection.first_slow, result.comparisons[0].phase) == (culprit, "load")


def test_ends_that_do_not_differ(project, hashes, cli):
    outcome = cli("bisect", *MODEL, "--good", hashes[0], "--bad", hashes[2], "-o", "../found.json")
    found = tb.read("../found.json").bisection
    assert (outcome.status, found.first_slow, found.slowdowns) == (0, None, [])
    assert "No commits were searched" in outcome.out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Add --good REV"),
        (["--good=HEAD"], "HEAD is the same as HEAD"),
        (["--good=HEAD", "--bad=HEAD~1"], "HEAD is later than HEAD~1"),
        (["--good=HEAD~2"], "The model must run at --good"),
        (["--good=HEAD~3", "--input=1x2..8"], "one shape"),
    ],
)
def test_mistakes(hashes, cli, flags, words):
    outcome = cli("bisect", *MODEL, *flags)
    assert (outcome.status, outcome.out) == (2, "") and words in outcome.message
