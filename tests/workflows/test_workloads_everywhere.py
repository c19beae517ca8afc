"""Generation, training and memory in sweeps, suites, revisions and every output."""

import pytest

from torchbench_native import read
from torchbench_native.report.outputs import OUTPUTS

QUICK = ("--iter", 2, "--warmup", 1)
STREAM = ("workloads:stream", "--arg", "first=0.001", "--arg", "later=0.001", "--new-tokens", 3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("generate", *STREAM, *QUICK), "first token"),
        (
            ("generate", *STREAM, "--prompt-len", "4,8", "--batch-size", "1,2", *QUICK),
            "per output token",
        ),
        (("train", "workloads:small", "--input", "4x8", *QUICK), "optimiser state"),
        (("memory", "workloads:small", "--input", "4x8", "--limit", "1MiB"), "largest batch"),
    ],
)
def test_every_output(cli, tmp_path, words, said):
    needs = (None,) if words[0] == "memory" else (None, "samples")
    files = [tmp_path / f"r{each.suffix}" for each in OUTPUTS.values() if each.needs in needs]
    outcome = cli(*words, *(f"-o{each}" for each in files))
    assert outcome.status == 0, outcome.err
    assert all(each.stat().st_size for each in files)
    texts = [(tmp_path / f"r.{suffix}").read_text() for suffix in ("html", "md")]
    for text in (outcome.out, *texts, read(tmp_path / "r.json")._repr_html_()):
        assert said in text


def test_a_suite(cli, tmp_path):
    (suite := tmp_path / "s.toml").write_text(
        'iter = 12\nwarmup = 1\nnew_tokens = 3\noptimizer = "sgd"\n'
        '[[model]]\npath = "workloads:small"\nmeasure = ["train", "run"]\ninput = "4x8"\n'
        '[[model]]\npath = "workloads:stream"\nmeasure = "generate"\nprompt_len = 4\n'
        '[[model]]\npath = "workloads:stream"\nmeasure = "generate"\nprompt_len = 4\n'
        'name = "slow"\nagainst = "workloads:stream"\narg = {later = 0.03}\n'
    )
    outcome = cli("suite", suite, "-o", tmp_path / "r.json")
    result = read(tmp_path / "r.json")
    assert [each.kind for each in result.benchmarks] == ["train", "run", "generate", "generate"]
    assert result.benchmarks[0].settings["optimizer"] == "SGD"
    assert [each.phase for each in result.comparisons] == ["first_token", "next_token"]
    assert result.comparisons[1].verdict == "slower" and "for each later token" in outcome.out


def test_a_revision_that_slowed_the_later_tokens(cli, project):
    code = "import time\ndef stream():\n for i in range(3):\n  yield i\n  time.sleep({})\n"
    good = project.commit({"chat.py": code.format(0.002)})
    slow = project.commit({"chat.py": code.format(0.02)})
    words = (
        "chat.py:stream",
        "--phase",
        "generate",
        "--iter",
        12,
        "--warmup",
        1,
        "--format",
        "json",
    )
    against = cli("compare", *words, "--against", good).json["comparisons"]
    assert (against[1]["phase"], against[1]["verdict"]) == ("next_token", "slower")
    assert cli("bisect", *words, "--good", good).json["bisection"]["first_slow"] == slow
