import subprocess
import sys
from pathlib import Path

import pytest

from torchbench_native.cli import load
from torchbench_native.cli.commands import COMMANDS
from torchbench_native.cli.parser import Parser

LOG = Path(__file__).parent.parent / "data/observer-logs/load.log"


def read(words):
    parser = Parser("load", None)
    load.add_flags(parser)
    return parser.read(words.split())


@pytest.mark.parametrize("name", ["--report_pep", "--report-pep", "-report_pep"])
@pytest.mark.parametrize("joint", ["=", " "])
def test_every_spelling_of_a_boolean(name, joint):
    for expected, words in {
        True: "true True TRUE 1 yes y t",
        False: "false False FALSE 0 no n f",
    }.items():
        for word in words.split():
            flags = read(f"{name}{joint}{word} m.pt")
            assert (flags.report_pep, flags.path) == (expected, "m.pt")


@pytest.mark.parametrize(
    ("words", "expected"),
    [("--report_pep m.pt", True), ("--noreport_pep m.pt", False), ("m.pt --no-report-pep", False)],
)
def test_a_bare_boolean_does_not_swallow_the_path(words, expected):
    assert (read(words).report_pep, read(words).path) == (expected, "m.pt")


def test_values_keep_their_underscores_and_dashes():
    assert read("--model=a_b.pt --iter 3").model == "a_b.pt"
    assert read("--iter=3 -- -odd.pt").path == "-odd.pt"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("load --demo --iter -1", "Number of main runs should be non negative, provided -1."),
        ("run --demo --warmup=-2", "Number of warm up runs should be non negative, provided -2."),
        ("load --demo --iter 1.5", "'1.5' is not a whole number"),
        ("load --demo --iter 99999999999", "0 to 10,000,000"),
        ("load --demo --report_pep=maybe", "neither true nor false"),
        ("load --demo --itre 3", "Did you mean --iter?"),
        ("load --demo --runtime lite", "Use --runtime jit"),
        ("load --demo -o r.xml", "End it with one of"),
        ("load --demo -o /no/such/r.json", "cannot be written"),
        ("load --demo --mmap", "does not apply"),
        ("load --demo --input 1x3", "Add --cold"),
        ("load --demo --dtype float16", "--dtype is used only by a cold start"),
        ("run --demo --replicas 1 --precision 5%", "--precision has no effect"),
        ("load", "--demo"),
        ("load a.pt --model b.pt", "Two models"),
        ("load gone.pt", "gone.pt does not exist"),
        ("run --demo --arg x", "NAME=VALUE"),
        ("run --demo --python /no/python", "is not a Python"),
        ("run --demo --input_dims 1;2;3 --input_type float;float", "has 2 items"),
        ("compare a.pt", "2 to 26"),
        ("compare --demo --fail-if-slower 0.05", "ambiguous"),
        ("compare --demo --phase lunch", "Use one of forward, load,"),
        ("parse gone.log", "does not exist"),
        ("frobnicate", "not a command. Use one of"),
        ("proflie --demo", "Did you mean profile?"),
        ("run --demo --rate 5", "It is a flag of `capacity`."),
        ("run --demo --iterations 5", "Did you mean --iter?"),
        ("run --demo --batch 5", "Did you mean --batch-size?"),
        ("run --demo --fast", "See `torchbench-native run --help-all`."),
        ("run --demo --input hello", "str:TEXT. For text to tokenise, use --data"),
        ("--completion fish", "bash or zsh"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(cli, words, cause):
    outcome = cli(*words.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err


@pytest.mark.parametrize(
    "words", [["--help"], ["parse", str(LOG)], *([name, "--help"] for name in COMMANDS)]
)
def test_help_and_parse_never_import_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "torchbench_native", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout and "argparse" in imported and "torch" not in imported


def test_parse_merges_files_and_standard_input():
    command = [sys.executable, "-m", "torchbench_native", "parse", str(LOG), "-"]
    done = subprocess.run(
        command, input=LOG.read_text().encode("utf-16"), capture_output=True, check=True
    )
    assert done.stdout.decode().splitlines()[1].split()[:5] == [
        "NET",
        "latency",
        "us",
        "6",
        "812.0",
    ]


def test_text_from_a_log_cannot_drive_the_terminal(cli, tmp_path):
    row = (
        r'PyTorchObserver {"type": "\u001b[2J[b]", "metric": "a\nb\ud800", "unit": "", "value": 1}'
    )
    (tmp_path / "a.log").write_text(row)
    assert r"\x1b[2J[b] a\nb\ud800" in cli("parse", tmp_path / "a.log").out
    assert cli("parse", tmp_path / "a.log", "--format", "json").json["benchmarks"]
