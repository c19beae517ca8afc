"""The script that completes commands, flags and file names in a shell."""

import argparse

import shtab

from torchbench_native.cli.commands import COMMANDS, PROGRAM, parser_of
from torchbench_native.errors import UsageError

_SHELLS = ("bash", "zsh")


def script(shell: str | None) -> str:
    if shell not in _SHELLS:
        advice = f'Add this to the shell\'s start-up file: eval "$({PROGRAM} --completion bash)"'
        raise UsageError(f"--completion takes {' or '.join(_SHELLS)}.", advice)
    top = argparse.ArgumentParser(PROGRAM)
    commands = top.add_subparsers()
    for name, command in COMMANDS.items():
        parser = commands.add_parser(name, help=command.question, add_help=False)
        for action, flag in parser_of(name).described():
            how = {"help": action.help, "choices": action.choices, "nargs": action.nargs}
            if flag.is_switch or action.nargs == 0:
                parser.add_argument(*flag.names, help=action.help, action="store_true")
                continue
            made = parser.add_argument(*flag.names or [action.dest], **how)  # type: ignore[arg-type]
            if not action.choices:
                made.complete = shtab.FILE  # type: ignore[attr-defined]
    return shtab.complete(top, shell)
