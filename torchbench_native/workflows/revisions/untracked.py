"""Gives a revision the files that git does not track, such as weights, from the working tree."""

import hashlib
import itertools
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOST_COPIED_BYTES = 1 << 30
_MOST_COPIED_FILES = 10_000
# A build would take these for its own work, or follow their paths back to the working tree.
_BUILT_SUFFIXES = (".so", ".o", ".a")
_STAMPED = (".py", ".so", ".yaml", ".yml", ".pt", ".pth", ".ckpt", ".bin", ".safetensors")
_MOST_STAMPED = 1000  # in one folder
_SIGNS_OF_A_BUILD = ("CMakeCache.txt", "build.ninja", "pyvenv.cfg", "conda-meta")


def missing(entries: Iterable[Path], working_tree: Path, root: Path) -> Iterator[Path]:
    """Those that the revision lacks. Where it has the folder, what it lacks inside that."""
    for entry in entries:
        source, target = working_tree / entry, root / entry
        # Bytecode is of the working tree's code, and a new package would hide an old module.
        hides_module = os.path.exists(f"{target}.py") and os.path.exists(source / "__init__.py")
        if entry.name in ("__pycache__", ".git") or hides_module:
            continue
        if not target.parent.resolve().is_relative_to(root) or target.parent.is_file():
            continue  # the revision has a link or a file where the working tree has a folder
        # A script may look for the project's files from its own real path, so its folder is real.
        holds_code = not source.is_symlink() and any(source.glob("*.py"))
        if not os.path.lexists(target) and not holds_code:
            yield entry
        elif source.is_dir() and not (target.is_file() or target.is_symlink()):
            yield from missing([entry / name for name in os.listdir(source)], working_tree, root)


def stamp(entries: Iterable[Path], working_tree: Path) -> str:
    """It changes with code, configs and weights, and not with logs or results."""
    paths = (working_tree / each for each in entries)
    files = (
        each for path in paths for each in (path, *itertools.islice(path.glob("*"), _MOST_STAMPED))
    )
    known = {each: each.stat() for each in files if each.suffix in _STAMPED and each.is_file()}
    dates = sorted((e.name, facts.st_size, facts.st_mtime_ns) for e, facts in known.items())
    return hashlib.sha256(ascii(dates).encode()).hexdigest()


def link(entry: Path, working_tree: Path, root: Path) -> None:
    source, target = working_tree / entry, root / entry
    target.parent.mkdir(parents=True, exist_ok=True)
    if entry.suffix == ".py" and source.is_file():
        shutil.copy(source, target)
    else:
        target.symlink_to(source)


def _size_to_copy(path: Path) -> float:
    """Infinite for what must not be copied."""
    if path.name == "build":
        return math.inf
    size = 0
    for count, each in enumerate(path.rglob("*") if path.is_dir() else [path]):
        is_built = each.suffix in _BUILT_SUFFIXES or each.name in _SIGNS_OF_A_BUILD
        is_plain = each.is_file() or (each.is_dir() and not each.is_symlink())
        if is_built or not is_plain or not os.access(each, os.R_OK) or count > _MOST_COPIED_FILES:
            return math.inf
        size += each.stat().st_size
    return size


def copy_small_ones(entries: Iterable[Path], working_tree: Path, root: Path) -> None:
    """For a build, which could write through a link. Copies keep their dates, for make."""
    room: float = _MOST_COPIED_BYTES
    for size, entry in sorted((_size_to_copy(working_tree / each), each) for each in entries):
        if (room := room - size) < 0:
            return
        source, target = working_tree / entry, root / entry
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy2(source, target)


def is_unchanged_copy(entry: Path, working_tree: Path, root: Path) -> bool:
    source, target = working_tree / entry, root / entry
    files = [each.relative_to(target) for each in (target, *target.rglob("*")) if each.is_file()]
    return all(
        (source / each).exists()
        and (source / each).stat().st_mtime == (target / each).stat().st_mtime
        for each in files
    )


def link_neighbours(working_tree: Path, root: Path) -> None:
    """So that a path such as ../weights leads to the same place."""
    if os.access(working_tree.parent, os.R_OK):
        for name in set(os.listdir(working_tree.parent)) - set(os.listdir(root.parent)):
            (root.parent / name).symlink_to(working_tree.parent / name)
