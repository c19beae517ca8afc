"""The files that a measurement's scripts have made, and their logs."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from torchbench_native._native import loader
from torchbench_native.host.scripts.overlay import IN_LOOP, IN_SET_UP, MADE_LOG, TEMPORARY, PathLog
from torchbench_native.redaction import redacted
from torchbench_native.text import storable

_LOGS_KEPT, _MOST_LISTED, _A_DAY = 20, 100, 86_400
_COMPILERS_CACHES = ("torchinductor", ".triton")


def new_log() -> Path:
    """Creates a log that only this user can read, and deletes the oldest ones."""
    (folder := loader.writable_cache() / "logs").mkdir(exist_ok=True)
    with contextlib.suppress(OSError):  # another command may be doing the same
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_LOGS_KEPT]:
            if time.time() - old.stat().st_mtime > _A_DAY:  # a newer one may be in use
                old.unlink()
    descriptor, path = tempfile.mkstemp(".log", "script-", folder)
    os.close(descriptor)
    return Path(path)


def _is_compilers(path: str) -> bool:
    return any(part.startswith(_COMPILERS_CACHES) for part in path.split(os.sep))


def listed_paths(paths: Iterable[str], but_in: Iterable[str]) -> list[str]:
    """Returns paths as the user would write them. A folder stands for all that is in it."""
    every, hidden = set(paths), set(but_in)
    kept = (e for e in every if (every | hidden).isdisjoint(map(str, Path(e).parents)))
    here = os.path.realpath(os.curdir) + os.sep
    names = (e.removeprefix(here) + (os.sep if os.path.isdir(e) else "") for e in kept)
    return sorted(storable(redacted(e)) for e in names if not _is_compilers(e))[:_MOST_LISTED]


class MadeFiles(contextlib.ExitStack):
    """The measurement's temporary folder. Closing it also removes the scripts' temporary files."""

    def __init__(self, shared: str | None = None) -> None:
        """Makes a new folder, or joins the `shared` one of a longer measurement."""
        super().__init__()
        if shared is None:
            folder = tempfile.TemporaryDirectory(prefix="torchbench-", ignore_cleanup_errors=True)
        self.folder = shared or os.path.realpath(self.enter_context(folder))
        self._log = PathLog(os.path.join(self.folder, MADE_LOG))
        self.callback(self._log.close)
        if shared is None:
            self.callback(self._remove_temporary_files)

    def _marked(self, mark: str) -> list[str]:
        return [path for path, own in self._log.marks().items() if own == mark]

    def _remove_temporary_files(self) -> None:
        """Removes what a killed script had no chance to, in the temporary folder only."""
        home = os.path.realpath(tempfile.gettempdir())
        for path in (each for each in self._marked(TEMPORARY) if os.path.dirname(each) == home):
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)

    def remove_earlier_output(self, has_loop: bool) -> None:
        """Removes what earlier processes wrote as they worked, so that none is resumed from."""
        paths = self._marked(IN_LOOP) + ([] if has_loop else self._marked(IN_SET_UP))
        for path in sorted(paths, reverse=True):
            if not _is_compilers(path) and ".cache" not in path.split(os.sep):
                with contextlib.suppress(OSError):  # a folder with other files in it stays
                    os.rmdir(path) if os.path.isdir(path) else os.unlink(path)

    def listed(self, but_in: Iterable[str]) -> list[str]:
        home = os.path.realpath(tempfile.gettempdir())
        temporary = {each for each in self._marked(TEMPORARY) if os.path.dirname(each) == home}
        paths = (each for each in self._log.marks().keys() - temporary if os.path.lexists(each))
        return listed_paths(paths, [*but_in, *temporary])

    def older(self, paths: Iterable[str], but_in: Iterable[str]) -> list[str]:
        """Lists those of the paths that were there before, unlike any in a folder that is new."""
        made = self._log.marks().keys()
        return listed_paths((each for each in paths if each not in made), [*but_in, *made])
