import re
import shlex
import subprocess

import pytest

from torchbench_native.cli.commands import COMMANDS, parser_of


@pytest.mark.parametrize("name", COMMANDS)
def test_help_leads_with_examples_and_the_main_flags(name):
    parser, command = parser_of(name), COMMANDS[name]
    short, whole = (parser.shown_help(in_full) for in_full in (False, True))
    shown = set(re.findall(r"^  (?:-o|--([\w-]+))", short, re.M))
    assert shown == {"" if each == "output" else each for each in command.main_flags.split()}
    assert len(shown) <= 11 and "examples:" in short.splitlines()[:7]
    assert parser.names <= set(re.findall(r"--[\w-]+", whole))
    for example in command.examples:
        assert parser.read(shlex.split(example)).command == name


def test_the_bare_command_lists_questions(cli):
    assert "  compare   Is B really faster than A?" in cli().err.splitlines()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pro", ["profile"]), ("run --rep", ["--replicas", "--report-pep"]), ("run mo", ["model.pt"])],
)
def test_bash_completes(cli, tmp_path, typed, offered):
    (tmp_path / "model.pt").touch()
    words = ["torchbench-native", *typed.split()]
    script = cli("--completion", "bash").out
    function = re.search(r"complete .*-F (\w+)", script)[1]
    script += f"\nCOMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}\n"
    script += f'{function}; echo "${{COMPREPLY[@]}}"'
    done = subprocess.run(["bash"], input=script, cwd=tmp_path, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == offered, done.stderr
