"""Gives a revision the files that git does not track, such as weights, from the working tree."""

import contextlib
import hashlib
import itertools
import math
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchbench_native.models.checkouts.checkout import relative_to

Version = tuple[int, int] | None  # a file's size and date, or None if it is missing
_MOST_COPIED_BYTES, _MOST_BYTES_FOR_A_BUILD = 1 << 28, 1 << 30
_MOST_FILES = 10_000  # in one untracked folder
_CACHE_NAME = re.compile(r"(?i)(^|[^a-z])cache[sd]?([^a-z]|$)")
_DOWNLOADS = ("huggingface", "hub", "models--*")
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# A build would mistake these for its own output, or follow their paths to the working tree.
_BUILT_SUFFIXES = (".so", ".o", ".a")
_STAMPED = (".py", ".so", ".yaml", ".yml", ".pt", ".pth", ".ckpt", ".bin", ".safetensors")
_MOST_STAMPED = 1000  # in one folder
_SIGNS_OF_A_BUILD = ("CMakeCache.txt", "build.ninja")


def missing(entries: Iterable[Path], working_tree: Path, root: Path) -> Iterator[Path]:
    """Yields the entries that the revision lacks, descending into folders that it already has."""
    for entry in entries:
        source, target = working_tree / entry, root / entry
        # Bytecode belongs to the working tree's code, and a new package would shadow an old module.
        hides_module = os.path.exists(f"{target}.py") and os.path.exists(source / "__init__.py")
        if entry.name in ("__pycache__", ".git") or hides_module:
            continue
        if not target.parent.resolve().is_relative_to(root) or target.parent.is_file():
            continue  # the revision has a link or a file where the working tree has a folder
        # A script may locate project files from its real path, so its folder must not be a link.
        holds_code = not source.is_symlink() and any(source.glob("*.py"))
        holds_code = holds_code and not _is_a_cache(source)
        if not os.path.lexists(target) and not holds_code:
            yield entry
        elif source.is_dir() and not (target.is_file() or target.is_symlink()):
            yield from missing([entry / name for name in os.listdir(source)], working_tree, root)


def stamp(entries: Iterable[Path], working_tree: Path) -> str:
    """Returns a hash of untracked code, configs and weights. Logs and results do not count."""
    paths = (working_tree / each for each in entries)
    files = (
        each for path in paths for each in (path, *itertools.islice(path.glob("*"), _MOST_STAMPED))
    )
    known = {each: each.stat() for each in files if each.suffix in _STAMPED and each.is_file()}
    dates = sorted((e.name, facts.st_size, facts.st_mtime_ns) for e, facts in known.items())
    return hashlib.sha256(ascii(dates).encode()).hexdigest()


def version_of(path: str | os.PathLike[str]) -> Version:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _is_a_cache(path: Path) -> bool:
    """Whether a path is named like a cache. A package called `cache` counts as code."""
    return bool(_CACHE_NAME.search(path.name)) and not os.path.exists(path / "__init__.py")


def _is_empty(path: Path) -> bool:
    """Whether `path` is a folder that holds nothing but bytecode."""
    is_folder = path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_folder and set(os.listdir(path)) <= {"__pycache__"}


def _is_built(path: Path) -> bool:
    return path.suffix in _BUILT_SUFFIXES or path.name in _SIGNS_OF_A_BUILD


@dataclass
class Mirror:
    """One revision's view of the untracked files: its own folders, with copies or links in them."""

    working_tree: Path
    root: Path
    left_out: Callable[[Path], bool]  # our temporary files, which may lie in the working tree
    caches: list[Path] = field(default_factory=list)  # caches that were withheld from the revision
    _copied: dict[Path, Version] = field(default_factory=dict)
    _linked: dict[Path, Version] = field(default_factory=dict)

    def _is_in_a_cache(self, entry: Path) -> bool:
        """Whether an entry is in a cache. Downloads do not count: no code affects them."""
        if entry.suffix == ".py" or any(Path(p).match(e) for p in entry.parts for e in _DOWNLOADS):
            return False
        return any(_is_a_cache(self.working_tree / e) for e in (entry, *entry.parents[:-1]))

    def _below(self, entry: Path) -> Iterator[Path]:
        """The entry and what is in it, parents first. Links and environments are not entered."""
        source = self.working_tree / entry
        if entry.name == "__pycache__" or self.left_out(source):
            return
        yield entry
        is_environment = any(os.path.exists(source / each) for each in _SIGNS_OF_AN_ENVIRONMENT)
        is_closed = source.is_symlink() or is_environment or entry.name == ".git"
        if is_closed or not source.is_dir() or not os.access(source, os.R_OK):
            return
        inside = [*source.iterdir()]
        if self._is_in_a_cache(entry):
            inside = [e for name in (*_DOWNLOADS, "torch/hub") for e in source.glob(name)]
        for each in inside:
            yield from self._below(each.relative_to(self.working_tree))

    def _listed(self, entry: Path) -> list[Path]:
        """Lists an entry and its contents.

        A folder with too many files is listed alone, as one link.
        """
        found = [*itertools.islice(self._below(entry), _MOST_FILES + 1)]
        return found[:1] if len(found) > _MOST_FILES else found

    def _size_to_copy(self, entry: Path) -> float:
        """Returns the bytes to copy, or infinity if the entry must not be copied.

        A library is never copied, because it finds other libraries relative to its real path.
        """
        source = self.working_tree / entry
        is_plain = source.is_file() and not source.is_symlink() and os.access(source, os.R_OK)
        if not is_plain or entry.suffix in _BUILT_SUFFIXES:
            return math.inf
        return 0 if entry.suffix == ".py" else source.stat().st_size

    def _copy(self, entry: Path) -> None:
        source, target = self.working_tree / entry, self.root / entry
        version = self._copied[entry] = version_of(source)
        shutil.copy2(source, target)
        if version:  # any read, even from native code, updates an old access time
            os.utime(target, ns=(0, version[1]))

    def _link(self, entry: Path) -> None:
        source, target = self.working_tree / entry, self.root / entry
        inside = source.is_symlink() and relative_to(
            str(self.working_tree), os.path.realpath(source)
        )
        target.symlink_to(self.root / inside if inside else source)
        if not inside and source.is_file():
            self._linked[entry] = version_of(source)

    def _add(self, listed: list[Path], room: float) -> None:
        parents = {each.parent for each in listed}
        for size, entry in sorted((self._size_to_copy(each), each) for each in listed):
            source, target = self.working_tree / entry, self.root / entry
            target.parent.mkdir(parents=True, exist_ok=True)
            is_folder = source.is_dir() and not source.is_symlink()
            with contextlib.suppress(FileNotFoundError):  # it has been deleted meanwhile
                if self._is_in_a_cache(entry):
                    self.caches.append(target)
                    if source.is_dir():
                        target.mkdir(exist_ok=True)
                elif entry in parents or (is_folder and _is_empty(source)):
                    target.mkdir(exist_ok=True)
                elif size <= room:
                    room -= size
                    self._copy(entry)
                else:
                    self._link(entry)

    def add(self, entries: Iterable[Path]) -> None:
        """Adds the entries. The smallest files are copied, to protect the originals from writes."""
        self._add([each for entry in entries for each in self._listed(entry)], _MOST_COPIED_BYTES)

    def add_for_a_build(self, entries: Iterable[Path]) -> None:
        """Adds only entries that can be copied in full, since a build may write through a link."""
        sized, room = [], float(_MOST_BYTES_FOR_A_BUILD)
        for entry in (each for each in entries if each.name != "build"):
            listed = self._listed(entry)
            leaves = set(listed) - {each.parent for each in listed}
            sources = {each: self.working_tree / each for each in leaves}
            files = [
                e for e, own in sources.items() if not (self._is_in_a_cache(e) or _is_empty(own))
            ]
            if not any(map(_is_built, listed)):
                sized.append((sum(map(self._size_to_copy, files)), listed))
        for size, listed in sorted(sized):
            if (room := room - size) < 0:
                return
            self._add(listed, size)

    def read_so_far(self) -> dict[str, Version]:
        """Returns the working tree's files that may have been read, with their mirrored versions.

        A link does not show whether it was followed, so all linked files count.
        """

        def was_read(entry: Path) -> bool:
            with contextlib.suppress(OSError):
                return (self.root / entry).stat().st_atime_ns > 0
            return True

        copies = {entry: version for entry, version in self._copied.items() if was_read(entry)}
        return {str(self.working_tree / k): v for k, v in (copies | self._linked).items()}


def is_unchanged_copy(entry: Path, working_tree: Path, root: Path) -> bool:
    source, target = working_tree / entry, root / entry
    files = [each.relative_to(target) for each in (target, *target.rglob("*")) if each.is_file()]
    return all(
        (source / each).exists()
        and (source / each).stat().st_mtime == (target / each).stat().st_mtime
        for each in files
    )


def link_neighbours(working_tree: Path, root: Path) -> None:
    """Links the working tree's siblings beside a checkout, so that paths like ../weights work."""
    if os.access(working_tree.parent, os.R_OK):
        for name in set(os.listdir(working_tree.parent)) - set(os.listdir(root.parent)):
            (root.parent / name).symlink_to(working_tree.parent / name)
