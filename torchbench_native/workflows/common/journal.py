"""Saves finished cases to disk, one line each, so that saving a case takes constant time.

Files are named SUITE.RUN.WRITER.jsonl. Each process writes its own file and holds a lock on it.
"""

import contextlib
import datetime
import os
import re
from pathlib import Path

import msgspec

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.results.model import Result
from torchbench_native.text import storable

_NAME = r"\.(\d{8}T\d{6}-\d{6})\.[0-9a-f]+\.jsonl"
_RUN_FORMAT = "%Y%m%dT%H%M%S-%f"
_FINISHED = b'"finished"\n'


class FinishedGroup(msgspec.Struct):
    """One line: a group's key, and its result."""

    key: str
    result: Result
    # For a bisection: the size and date of each file that was read, or None for a missing file.
    files_read: dict[str, tuple[int, int] | None] | None = None


def new_run() -> str:
    return datetime.datetime.now(datetime.timezone.utc).strftime(_RUN_FORMAT)


def began(run: str) -> str:
    return f"{datetime.datetime.strptime(run, _RUN_FORMAT):%Y-%m-%d %H:%M} UTC"


def _in_use(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return not system.lock(stream, shared=True)
    except OSError:
        return False


class Journal(contextlib.ExitStack):
    """The progress folder of a suite or a bisection."""

    def __init__(self, folder: str | os.PathLike[str], suite: str | os.PathLike[str]) -> None:
        super().__init__()
        self.suite = Path(suite).stem
        self.folder = Path(os.path.expanduser(folder))

    def _files(self) -> dict[Path, str]:
        """Maps each journal file to the run that it belongs to."""
        paths = sorted(self.folder.iterdir()) if self.folder.is_dir() else []
        name = re.compile(re.escape(self.suite) + _NAME)
        return {path: found[1] for path in paths if (found := name.fullmatch(path.name))}

    def latest_run(self) -> str | None:
        return max(self._files().values(), default=None)

    def is_unfinished(self, run: str) -> bool:
        """Whether the run was interrupted and saved something worth resuming."""
        own = [path for path, its_run in self._files().items() if its_run == run]
        if any(map(_in_use, own)):
            return False
        contents = [path.read_bytes() for path in own]
        return any(contents) and not any(each.endswith(_FINISHED) for each in contents)

    def read(self, run: str) -> dict[str, FinishedGroup]:
        records = {}
        for path in (path for path, its_run in self._files().items() if its_run == run):
            if _in_use(path):
                cause = f"The run in {storable(self.folder)} is still in progress."
                raise UsageError(cause, "Wait for it, or stop it, before you resume it.")
            with path.open("rb") as lines:
                for line in lines:
                    with contextlib.suppress(ValueError, msgspec.DecodeError):  # a truncated line
                        record = msgspec.json.decode(line, type=FinishedGroup)
                        records[record.key] = record
        return records

    def start(self, run: str) -> None:
        self._run = run
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            path = self.folder / f"{self.suite}.{run}.{os.urandom(4).hex()}.jsonl"
            self._stream = self.enter_context(path.open("xb", buffering=0))
        except OSError as error:
            raise self._cannot_save(error) from None
        system.lock(self._stream, wait=True)

    def _append(self, line: bytes) -> None:
        """Appends a line. Writes are unbuffered, so that a failed write does not recur on close."""
        try:
            while line:
                line = line[self._stream.write(line) :]
            system.write_to_disk(self._stream)
        except OSError as error:
            raise self._cannot_save(error) from None

    def _cannot_save(self, error: OSError) -> UsageError:
        cause = f"Progress cannot be saved in {storable(self.folder)} ({error.strerror})."
        return UsageError(cause, "Make room, or name another folder with --progress-dir.")

    def add(self, record: FinishedGroup) -> None:
        self._append(msgspec.json.encode(record) + b"\n")

    def _delete_older_runs(self, and_this_one: bool) -> None:
        for path, run in self._files().items():
            unwanted = run < self._run or (and_this_one and run == self._run)
            if unwanted and not _in_use(path):
                path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Marks the run as finished, and deletes older runs.

        They are kept until this point in case the user forgot --resume.
        """
        self._append(_FINISHED)
        self._delete_older_runs(and_this_one=False)

    def delete(self) -> None:
        """Deletes this run and older ones. Use it instead of `finish` if the run is not needed."""
        self.close()
        self._delete_older_runs(and_this_one=True)
