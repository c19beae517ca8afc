"""A copy-on-write view of the file system, which keeps a script from changing existing files.

The originals are never touched, so they survive any kill. A file that the script overwrites,
renames or deletes is *overlaid*: from then on its path leads to a private copy, and the path does
not exist while that copy does not. New files are created for real, and are logged.
"""

import errno
import hashlib
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torchbench_native import system

# Why a new file was made. One that the loop wrote, such as a checkpoint, could make the next
# process resume from it.
IN_SET_UP, IN_LOOP, TEMPORARY = "s", "l", "t"
MADE_LOG, OVERLAID_LOG = "made", "overlaid"
LARGEST_COPY = 4 << 30


class PathLog:
    """A map from paths to one-letter marks, in a file that many processes append to."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._read, self._marks = 0, dict[str, str]()
        self.names: set[str] = set()  # the paths' last components

    def add(self, path: str, mark: str) -> None:
        os.write(self._file, os.fsencode(mark + path) + b"\0")

    def marks(self) -> dict[str, str]:
        start = self._read
        if (size := os.fstat(self._file).st_size) > start:
            new, end, _ = os.pread(self._file, size - start, start).rpartition(b"\0")
            for entry in map(os.fsdecode, filter(None, new.split(b"\0"))):
                self._marks[entry[1:]] = entry[0]
                self.names.add(os.path.basename(entry[1:]))
            self._read = start + len(new + end)
        return self._marks

    def close(self) -> None:
        os.close(self._file)


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class Overlay:
    """One process's access to the overlay. Call its methods inside `bypassed`."""

    def __init__(self, shared_folder: str, own_folder: str, protects: bool) -> None:
        """Opens the logs. `shared_folder` is the measurement's, and `own_folder` this launch's."""
        self._shared, self._copies = shared_folder, os.path.join(own_folder, "copies")
        self._made = PathLog(os.path.join(shared_folder, MADE_LOG))
        self._overlaid = PathLog(os.path.join(own_folder, OVERLAID_LOG))
        self._protects, self.purpose = protects, IN_SET_UP
        self._made_here: set[str] = set()
        self.bypassing: set[int] = set()  # the threads whose file calls are our own

    @contextmanager
    def bypassed(self) -> Iterator[None]:
        thread, was_bypassing = threading.get_ident(), threading.get_ident() in self.bypassing
        self.bypassing.add(thread)
        try:
            yield
        finally:
            if not was_bypassing:
                self.bypassing.discard(thread)

    @property
    def has_changes(self) -> bool:
        return bool(self._overlaid.marks())

    def may_be_overlaid(self, path: str) -> bool:
        """A quick check for reads, which a data set makes many of. It needs no `bypassed`."""
        return self.has_changes and os.path.basename(path.rstrip(os.sep)) in self._overlaid.names

    def _real(self, path: str, follows_link: bool) -> str:
        folder, name = os.path.split(path.rstrip(os.sep) or os.sep)
        entry = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        return os.path.realpath(entry) if follows_link and not self._has(entry) else entry

    def _has(self, real: str) -> bool:
        return real in self._overlaid.marks()

    def _copy_of(self, real: str) -> str:
        # The name is kept, because writers choose a format by it.
        folder = hashlib.sha256(os.fsencode(real)).hexdigest()[:32]
        return os.path.join(self._copies, folder, os.path.basename(real))

    def _is_exempt(self, real: str) -> bool:
        is_ours = real.startswith(self._shared + os.sep)
        return is_ours or system.is_virtual(real) or "__pycache__" in real.split(os.sep)

    def is_protected(self, path: str, follows_link: bool = True) -> bool:
        real = self._real(path, follows_link)
        if not self._protects or self._is_exempt(real) or not os.path.lexists(real):
            return False
        status = os.lstat(real)
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            return False
        # A new hard link may lead to an old file.
        is_linked = follows_link and stat.S_ISREG(status.st_mode) and status.st_nlink > 1
        return is_linked or real not in self._made.marks()

    def note_temporary(self, path: str) -> None:
        if not os.path.lexists(path):
            self._made.add(self._real(path, False), TEMPORARY)

    def _note_if_new(self, real: str) -> None:
        if not self._is_exempt(real) and not os.path.lexists(real):
            self._made_here.add(real)
            if self._made.marks().get(real) != TEMPORARY:
                self._made.add(real, self.purpose)

    def _overlay(self, real: str) -> str:
        os.makedirs(os.path.dirname(copy := self._copy_of(real)), exist_ok=True)
        self._overlaid.add(real, "o")
        return copy

    def for_reading(self, path: str, follows_link: bool = True) -> str:
        real = self._real(path, follows_link)
        return self._copy_of(real) if self._has(real) else path

    def for_writing(self, path: str, keeps_content: bool) -> str:
        real = self._real(path, follows_link=True)
        if self._has(real):
            copy = self._copy_of(real)
            is_link = os.path.islink(copy)
            return self.for_writing(os.path.realpath(copy), keeps_content) if is_link else copy
        if not self.is_protected(real) or os.path.isdir(real):
            self._note_if_new(real)
            return path
        os.makedirs(os.path.dirname(copy := self._copy_of(real)), exist_ok=True)
        if keeps_content:
            self._duplicate(real, copy)
        else:
            open(copy, "wb").close()
        return self._overlay(real)

    def for_creating(self, path: str) -> str:
        """The path at which to make a folder or a link. That fails there if it exists."""
        if self._has(real := self._real(path, follows_link=False)):
            return self._copy_of(real)
        self._note_if_new(real)
        return path

    def was_made_by_another_process(self, path: str) -> bool:
        real = self._real(path, follows_link=False)
        return real in self._made.marks() and real not in self._made_here

    def _duplicate(self, source: str, target: str) -> None:
        if os.lstat(source).st_size > LARGEST_COPY:
            cause = f"The script may change {source}, which is too large to copy (over 4 GiB)."
            raise PermissionError(f"{cause} Open it read-only, or add --allow-writes.")
        shutil.copy2(source, target, follow_symlinks=False)

    def is_hidden(self, path: str) -> bool:
        return not os.path.lexists(self.for_reading(path, follows_link=False))

    def _children(self, folder: str) -> list[str]:
        paths = (os.path.join(folder, name) for name in os.listdir(folder))
        return [each for each in paths if not self.is_hidden(each)]

    def remove(self, path: str, is_folder: bool) -> None:
        real, delete = self._real(path, follows_link=False), os.rmdir if is_folder else os.unlink
        # A new folder still holds the files that a compiler wrote there, which were only hidden.
        holds_files = is_folder and os.path.isdir(real) and os.listdir(real)
        if self._is_plain(real) and not holds_files:
            delete(path)
        elif is_folder and self._children(real):
            raise os_error(errno.ENOTEMPTY, path)
        elif self._has(real):
            delete(self._copy_of(real))
        elif not is_folder and stat.S_ISDIR(os.lstat(real).st_mode):
            raise os_error(errno.EISDIR, path)
        else:
            self._overlay(real)

    def _is_plain(self, path: str) -> bool:
        real = self._real(path, follows_link=False)
        return not self._has(real) and not self.is_protected(real, follows_link=False)

    def _note_moved_folder(self, source: str, target: str) -> None:
        for folder, folders, files in os.walk(source):
            for name in (*folders, *files):
                inside = os.path.relpath(os.path.join(folder, name), source)
                self._note_if_new(os.path.join(target, inside))

    def rename(self, source: str, target: str) -> None:
        real, seen = self._real(target, False), self.for_reading(source, follows_link=False)
        if not os.path.lexists(seen):
            raise os_error(errno.ENOENT, source)
        if real == self._real(source, False):
            return
        if self._is_plain(source) and self._is_plain(target):
            self._note_if_new(real)
            self._note_moved_folder(source, real)
            os.replace(source, target)
        elif stat.S_ISDIR(os.lstat(seen).st_mode):
            if self.is_hidden(target):
                os.mkdir(self.for_creating(target))
            elif self._children(target):
                raise os_error(errno.ENOTEMPTY, target)
            for each in self._children(source):
                self.rename(each, os.path.join(target, os.path.basename(each)))
            self.remove(source, is_folder=True)
        else:
            if not self.is_hidden(target):
                self.remove(target, is_folder=False)
            if self.is_protected(seen, follows_link=False):
                self._duplicate(seen, self.for_creating(target))
                self.remove(source, is_folder=False)
            else:
                shutil.move(seen, self.for_creating(target))
