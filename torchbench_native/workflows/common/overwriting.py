"""Keeps a command's output files from replacing anything that it reads.

Files that were named are refused before anything is measured. The model's own code may read any
other, so an existing output file is also watched while the command runs.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.text import storable

if TYPE_CHECKING:
    from torchbench_native.spec import ModelSpec

PathLike = str | os.PathLike[str]
# What a tokeniser or an image processor reads from beside a model's file.
_BESIDE_A_MODEL = ("*config.json", "tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt")
_GUARDS: weakref.WeakSet[OutputGuard] = weakref.WeakSet()


def _is_same(first: PathLike | int, second: PathLike | int) -> bool:
    """Whether both name the same file, through symbolic or hard links too."""
    try:
        return os.path.samestat(os.stat(first), os.stat(second))
    except (OSError, ValueError):
        return False


def _is_in_folder(path: str, folder: str) -> bool:
    """Whether a file is in a folder, or is the target of a link there, as in a hub's cache."""
    parents = (*Path(os.path.abspath(path)).parents, *Path(os.path.realpath(path)).parents)
    return any(_is_same(each, folder) for each in parents) or any(
        _is_same(path, os.path.join(folder, name)) for name in os.listdir(folder)
    )


def _is_earlier_output(path: str) -> bool:
    from torchbench_native.results import files

    if system.is_marked_as_output(path):
        return True
    with contextlib.suppress(UsageError):  # a result that was copied here has lost its mark
        return path.lower().endswith(".json") and files.read(path) is not None
    return False


def paths_read_for(spec: ModelSpec) -> list[str]:
    """The files and folders that a model and its inputs are known to be read from."""
    source, start = spec.source, spec.process.folder or ""
    paths = [*spec.process.imports, *(each.code for each in spec.other_code.values())]
    paths += filter(None, [getattr(source, "folder", None)])
    if weights := source.weights:  # the name may be a folder, and the path an index file
        paths += [weights.name, weights.path]
        home = Path(weights.path).parent
        paths += [str(each) for pattern in _BESIDE_A_MODEL for each in home.glob(pattern)]
    texts = (each for each in getattr(source, "arguments", {}).values() if isinstance(each, str))
    paths += [e for e in texts if os.path.isfile(os.path.join(start, os.path.expanduser(e)))]
    return [*spec.files, *(os.path.join(start, os.path.expanduser(each)) for each in paths)]


class OutputGuard(contextlib.ExitStack):
    """Context manager that stops output files from overwriting the command's inputs.

    Create it before anything is read. It watches existing output files until it is closed.
    """

    def __init__(self, outputs: Iterable[PathLike], flag: str = "-o") -> None:
        super().__init__()
        self._flag = flag
        paths = (os.path.expanduser(each) for each in outputs)
        self._existing = [each for each in paths if os.path.isfile(each)]
        self._users_own = [each for each in self._existing if not _is_earlier_output(each)]
        self._watches: dict[str, IO[bytes]] = {}
        self._opened: set[str] = set()
        for path in self._users_own:
            if watch := system.watch_for_opening(path):
                self._watches[path] = self.enter_context(watch)
        self.callback(self._watches.clear)
        _GUARDS.add(self)

    def _refusal(self, path: str, why: str) -> UsageError:
        return UsageError(f"{storable(path)} {why}.", f"Give {self._flag} another name.")

    def refuse(self, inputs: Iterable[PathLike | int]) -> None:
        """Raises if an output would overwrite one of `inputs` (files, folders or descriptors).

        Our own earlier outputs inside an input folder may be overwritten.
        """
        for given in inputs:
            source = given if isinstance(given, int) else os.path.expanduser(given)
            for path in self._existing:
                if _is_same(path, source):
                    raise self._refusal(path, "is one of the inputs")
            if isinstance(source, str) and os.path.isdir(source):
                for path in (each for each in self._users_own if _is_in_folder(each, source)):
                    raise self._refusal(path, f"is a file of the input folder {storable(source)}")

    def newly_opened(self) -> set[str]:
        return {path for path, watch in self._watches.items() if watch.read()}

    def note_openings(self) -> None:
        self._opened |= self.newly_opened()

    def may_be_an_input(self, path: PathLike) -> bool:
        """Whether `path` is a file of the user's, which the command may still read."""
        return os.path.expanduser(path) in self._users_own

    def check(self, path: PathLike) -> None:
        """Raises if `path` was read during the command. Call it just before writing the file."""
        self.note_openings()
        if (name := os.path.expanduser(path)) in self._opened:
            raise self._refusal(name, "was read while the command ran, so it is not replaced")


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Context manager that ignores file opens while we copy or hash a project. No model may run."""
    for guard in _GUARDS:
        guard.note_openings()
    try:
        yield
    finally:
        for guard in _GUARDS:
            guard.newly_opened()
