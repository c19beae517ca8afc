"""An argparse parser that also accepts the spellings of c10 flags and gflags."""

import argparse
import functools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NoReturn

from torchbench_native.cli import help_text
from torchbench_native.errors import UsageError
from torchbench_native.syntax.programs import is_program
from torchbench_native.syntax.quantities import TRUTH, one_or_list, switch
from torchbench_native.text import listed

_LIKE_ENOUGH = 0.75  # low enough for "itre" to match "iter"


def nearest(word: str, known: Collection[str]) -> str | None:
    """Returns the known word that `word` misspells, extends or abbreviates, if there is one."""
    import difflib

    alike = difflib.get_close_matches(word, known, 1, _LIKE_ENOUGH)
    related = (each for each in known if each.startswith(word) or word.startswith(each))
    return next(iter(alike), None) or (min(related, key=len, default=None) if word[2:] else None)


class _Help(argparse.Action):
    """The action behind --help and --help-all."""

    def __call__(self, parser: Any, _flags: Any, _values: Any, name: str | None = None) -> None:
        print(parser.shown_help(name == "--help-all"), end="", flush=True)
        parser.exit()


class Parser(argparse.ArgumentParser):
    """Argument parser that raises UsageError, and whose switches take an optional value."""

    def __init__(self, prog: str, description: str | None) -> None:
        self._booleans: dict[str, Collection[str]] = {}  # with the values that each takes
        self._added: list[argparse.Action] = []
        self.names: set[str] = set()
        self.takes_a_command = False  # after `--`, which then is in the flags as `script`
        self.examples: Sequence[str] = ()
        self.main_flags: Collection[str] = ()
        self.commands_with: Callable[[str], list[str]] = lambda _flag: []
        super().__init__(prog, description=description, allow_abbrev=False, add_help=False)
        self.add_argument("-h", "--help", action=_Help, nargs=0, help="show the main flags")
        self.add_argument("--help-all", action=_Help, nargs=0, help="show every flag")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")

    def described(self) -> Iterator[tuple[argparse.Action, help_text.Flag]]:
        for action in self._added:
            names, choices = action.option_strings, ",".join(action.choices or ())
            value = str(action.metavar or (choices and f"{{{choices}}}") or action.dest.upper())
            words = (action.help or "").replace("%%", "%")
            is_switch = any(each in self._booleans for each in names)
            yield (
                action,
                help_text.Flag(names, "" if action.nargs == 0 else value, words, is_switch),
            )

    def shown_help(self, in_full: bool) -> str:
        flags, only = [flag for _, flag in self.described()], None if in_full else self.main_flags
        return help_text.text(self.prog, self.description or "", self.examples, flags, only)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self.names.update(name for name in names if name.startswith("--"))
        self._added.append(super().add_argument(*names, **options))
        return self._added[-1]

    def add_switch(
        self,
        name: str,
        help: str,
        default: bool = False,
        words: Collection[str] = (),
        is_list: bool = False,
    ) -> None:
        self._booleans[name] = {*TRUTH, *words}
        read, shown = functools.partial(switch, words=words), "|".join(["true", "false", *words])
        read = functools.partial(one_or_list, read) if is_list else read
        self.add_argument(name, type=read, default=default, metavar=f"[{shown}]", help=help)

    def _normalised(self, words: Sequence[str]) -> list[str]:
        rest = list(words)
        result: list[str] = []
        while rest:
            word = rest.pop(0)
            if word == "--":
                return [*result, word, *rest]
            name, equals, value = word.partition("=")
            flag = "--" + name.lstrip("-").replace("_", "-")
            negated = re.sub("^--no-?", "--", flag)
            if not word.startswith("-") or not (flag in self.names or negated in self._booleans):
                result.append(word)
            elif flag not in self.names:
                result.append(word if equals else f"{negated}=false")
            elif equals:
                result.append(f"{flag}={value}")
            elif flag in self._booleans:
                # The next word is the switch's value only if it is a truth value. It could be a
                # path.
                has_value = rest and {*rest[0].lower().split(",")} <= {*self._booleans[flag]}
                result.append(f"{flag}={rest.pop(0) if has_value else 1}")
            else:
                result.append(flag)
        return result

    def read(
        self, words: Sequence[str], onto: argparse.Namespace | None = None
    ) -> argparse.Namespace:
        command: list[str] = []
        if self.takes_a_command and "--" in words:
            after = [*words[words.index("--") + 1 :]]
            # A path that starts with a dash may follow `--` too.
            first = after[0] if after else ""
            is_a_path = first.startswith("-") or os.path.isfile(first)
            if not is_a_path or is_program(first) or first.endswith(".py"):
                words, command = words[: words.index("--")], after or [""]
        words = self._normalised(words)
        # parse_intermixed_args mishandles `--` before Python 3.13.
        parse = self.parse_known_args if "--" in words else self.parse_known_intermixed_args
        flags, unknown = parse(words, onto)
        if unknown:
            raise UsageError(f"{unknown[0]!r} was not expected.", self._hint(unknown[0]))
        if self.takes_a_command:
            flags.script = command
        return flags

    def _hint(self, word: str) -> str:
        name = word.partition("=")[0].lstrip("-").replace("_", "-")
        if not word.startswith("-"):
            return f"See `{self.prog} --help`."
        if others := self.commands_with(f"--{name}"):
            return f"It is a flag of {listed([f'`{each}`' for each in others], 4)}."
        if near := nearest(name, sorted(each[2:] for each in self.names)):
            return f"Did you mean --{near}?"
        return f"See `{self.prog} --help-all`."
