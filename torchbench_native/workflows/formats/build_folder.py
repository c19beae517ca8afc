"""The folder of built files, and its record of what each was built from."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.results.files import as_json, write_atomically
from torchbench_native.text import storable
from torchbench_native.workflows.common.inspection import sha256

_INDEX, _ARRIVING = "torchbench-formats.json", ".torchbench-arriving"


class _Entry(msgspec.Struct):
    """The record of one built file. `key` is a hash of everything that it was built from."""

    key: str
    sha256: str
    build_ns: int
    weights: list[str] = []  # companion weight files, which have their own entries


class BuildFolder(contextlib.ExitStack):
    """The folder of built files, locked while open. It keeps an index only if `lasts` is true."""

    def __init__(self, folder: str | os.PathLike[str], scratch: str, lasts: bool = True) -> None:
        super().__init__()
        self._scratch, self._lasts = scratch, lasts
        self._shown, self.folder = storable(folder), Path(os.path.expanduser(folder)).absolute()
        self._entries: dict[str, _Entry] = {}
        self._originals: Sequence[str] = ()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
            self.callback(os.close, lock := os.open(self.folder, os.O_RDONLY))
        except OSError as error:
            cause = f"Files cannot be kept in {self._shown} ({error.strerror})."
            raise UsageError(cause, "Name a folder that you may write to.") from None
        if not system.lock(lock):
            self.close()
            cause = f"Another command is using {self._shown}."
            raise UsageError(cause, "Wait for it, or name another folder.")
        self.callback(self.discard, _ARRIVING)
        with contextlib.suppress(FileNotFoundError, ValueError, msgspec.DecodeError):
            index = (self.folder / _INDEX).read_bytes()
            self._entries = msgspec.json.decode(index, type=dict[str, _Entry])

    def _is_ours(self, name: str) -> bool:
        path, entry = self.folder / name, self._entries.get(name)
        return entry is not None and path.is_file() and sha256(str(path)) == entry.sha256

    def discard(self, name: str) -> None:
        entry = self._entries.get(name)
        weights = (each for each in (entry.weights if entry else ()) if self._may_replace(each))
        for each in (name, *weights):
            (self.folder / each).unlink(missing_ok=True)

    def _may_replace(self, name: str) -> bool:
        path = self.folder / name
        if path.exists() and any(map(path.samefile, self._originals)):
            return False
        return not self._lasts or not os.path.lexists(path) or self._is_ours(name)

    def refuse_to_overwrite(self, names: Iterable[str], originals: Sequence[str]) -> None:
        self._originals = originals
        for name in names:
            if not self._may_replace(name):
                cause = f"{self._shown} holds a {name} that would be overwritten."
                why = "It is the original model, or was not built here, or has been changed since."
                raise UsageError(cause, f"{why} Move it, or give --keep another folder.")

    def get(self, name: str, key: str, build: Callable[[str], int]) -> tuple[Path, int, bool]:
        """Builds or reuses a file, and returns (path, build time, whether it was reused).

        Call refuse_to_overwrite first.
        """
        path, entry = self.folder / name, self._entries.get(name)
        if (
            entry
            and entry.key == key
            and all((self.folder / e).is_file() for e in (name, *entry.weights))
        ):
            return path, entry.build_ns, True
        self.discard(name)  # if the build fails, a stale file must not look like this model's
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            took = build(os.path.join(scratch, name))
            stem = os.path.splitext(name)[0]
            weights = [
                each for each in os.listdir(scratch) if each != name and each.startswith(stem)
            ]
            # Their names are known only after the build.
            self.refuse_to_overwrite(weights, self._originals)
            for each in (*weights, name):
                digest = sha256(os.path.join(scratch, each)) if self._lasts else ""
                self._entries[each] = _Entry(key, digest, took, weights if each == name else [])
            if self._lasts:
                write_atomically(self.folder / _INDEX, as_json(self._entries).encode())
            for each in (*weights, name):
                # A move across disks is a copy, so use a temporary name to avoid leaving a partial
                # file.
                arrived = shutil.move(os.path.join(scratch, each), self.folder / _ARRIVING)
                os.replace(arrived, self.folder / each)
        return path, took, False
