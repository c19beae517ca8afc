"""argparse, taught the spellings that c10 flags and gflags accept."""

import argparse
import difflib
import functools
import re
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from torchbench_native.errors import UsageError
from torchbench_native.syntax.quantities import TRUTH, switch


class Parser(argparse.ArgumentParser):
    """A mistake raises UsageError, and a switch may stand alone or take a value."""

    def __init__(self, prog: str, description: str | None) -> None:
        self._booleans: dict[str, Collection[str]] = {}  # with the values that each takes
        self._flags: set[str] = set()
        super().__init__(
            prog,
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")

    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file, flush=True)  # argparse would hide a failure

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self._flags.update(name for name in names if name.startswith("--"))
        return super().add_argument(*names, **options)

    def add_switch(
        self, name: str, help: str, default: bool = False, words: Collection[str] = ()
    ) -> None:
        self._booleans[name] = {*TRUTH, *words}
        read, shown = functools.partial(switch, words=words), "|".join(["true", "false", *words])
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
            if not word.startswith("-") or not (flag in self._flags or negated in self._booleans):
                result.append(word)
            elif flag not in self._flags:
                result.append(word if equals else f"{negated}=false")
            elif equals:
                result.append(f"{flag}={value}")
            elif flag in self._booleans:
                # A word that follows is its value only if it is a truth value, not a path.
                has_value = rest and rest[0].lower() in self._booleans[flag]
                result.append(f"{flag}={rest.pop(0) if has_value else 1}")
            else:
                result.append(flag)
        return result

    def read(
        self, words: Sequence[str], onto: argparse.Namespace | None = None
    ) -> argparse.Namespace:
        words = self._normalised(words)
        # parse_intermixed_args mishandles `--` before Python 3.13.
        parse = self.parse_known_args if "--" in words else self.parse_known_intermixed_args
        flags, unknown = parse(words, onto)
        if unknown:
            near = difflib.get_close_matches(unknown[0].partition("=")[0], self._flags, 1, 0.7)
            hint = f"Did you mean {near[0]}?" if near else f"See `{self.prog} --help`."
            raise UsageError(f"{unknown[0]!r} was not expected.", hint)
        return flags
