"""A command that runs the user's own script."""

from __future__ import annotations

import copy
import os
import re
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torchbench_native import redaction
from torchbench_native.errors import UsageError, require
from torchbench_native.models.files import FileFormat
from torchbench_native.options import SourceOptions
from torchbench_native.results.workloads import FORWARD, SCRIPT, TRAIN, WHOLE_SCRIPT, Workload
from torchbench_native.sources.interface import Source, text_of
from torchbench_native.syntax.programs import is_program
from torchbench_native.text import storable

FORMAT = FileFormat("command", "command", ("python",))
_NEEDS_A_SHELL = re.compile(r"[;&|<>$*~`\n]")
_STEP = re.compile(r"(?P<file>.+\.py):(?P<name>[^\W\d][\w.]*)")


class StepFunction(NamedTuple):
    """The function that the user named with --step."""

    file: str
    name: str


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"The command cannot be read: {error}.", "Check its quotes.") from None


def _step_function(text: str) -> StepFunction:
    if not (found := _STEP.fullmatch(text)):
        raise UsageError(f"--step is {text!r}.", "Write FILE.py:FUNCTION, as in train.py:one_step.")
    if not os.path.isfile(path := os.path.expanduser(found["file"])):
        raise UsageError(f"{found['file']} does not exist.", "Check the path in --step.")
    return StepFunction(os.path.abspath(path), found["name"])


class Command(Source):
    """A command that runs a PyTorch script, as a list of words or as one line of shell.

    `step` is "FILE.py:FUNCTION", a function that the script calls once per step. Files that exist
    already are left as they are, unless `allow_writes` is set.
    """

    runs_itself = True

    def __init__(
        self,
        words: str | Sequence[str | os.PathLike[str]],
        *,
        step: str | None = None,
        allow_writes: bool = False,
    ) -> None:
        require("The command", words, str | list | tuple, 'a list, as in ["python", "train.py"]')
        if isinstance(words, str):
            self.typed = _split(words)
            self.words = ["sh", "-c", words] if _NEEDS_A_SHELL.search(words) else self.typed
        else:
            self.words = self.typed = [text_of(each) or str(each) for each in words]
        if not self.typed:
            raise UsageError("The command is empty.", "Write it as in -- python train.py.")
        self.name = storable(redaction.shown_command(self.typed))
        self.step, self.allow_writes = _step_function(step) if step else None, allow_writes
        self._code = self._main_code()
        self.announced: list[bool] = []  # shared with its copies, so that it is announced once

    def __repr__(self) -> str:
        return f"Command({self.name!r})"

    def _main_code(self) -> str | None:
        for before, word in zip(["", *self.typed], self.typed, strict=False):
            if before == "-m":
                return word
            if word.endswith(".py") and os.path.isfile(word):
                return os.path.abspath(word)
        return None

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> Command | None:
        if isinstance(model, Command):
            found = copy.copy(model)
            found.announced = []
        elif (text := text_of(model)) is None or not text.strip():
            return None
        elif os.path.lexists(text):
            if text.endswith(".py") or not is_program(path := os.path.join(os.curdir, text)):
                return None
            found = cls([text if os.sep in text else path])
        elif len(text.split()) > 1 and is_program(text.split()[0]):
            found = cls(text)
        else:
            return None
        if options.step_function is not None:
            found.step = _step_function(options.step_function)
        found.allow_writes |= options.allow_writes
        return found

    @property
    def format(self) -> FileFormat:
        return FORMAT

    @property
    def code(self) -> str | None:
        return self._code

    @property
    def identity(self) -> object:
        return self.words, self.step and self.step.name

    def workload_for(self, asked: Workload, observer: str | None) -> Workload:
        is_a_step = asked in (FORWARD, TRAIN, SCRIPT, WHOLE_SCRIPT)
        if is_a_step and observer in (None, "profile", "trace"):
            return WHOLE_SCRIPT if asked == WHOLE_SCRIPT else SCRIPT
        cause = f"`{self.name}` is a command, so only the steps of its own loop can be measured."
        raise UsageError(cause, "Use `run`, `profile`, `trace`, `compare` or `bisect` on it.")

    def moved(self, move: Callable[[str], str]) -> Command:
        """The same command in another checkout. Relative paths follow the working folder."""
        moved = copy.copy(self)
        if self._code and self._code.endswith(".py"):
            moved._code = move(self._code)
        if self.step:
            moved.step = self.step._replace(file=move(self.step.file))
        return moved
