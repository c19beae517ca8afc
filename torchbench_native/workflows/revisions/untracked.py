"""Gives a revision the files that git does not track, such as weights, from the working tree."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOST_COPIED_BYTES = 256 << 20
_MOST_COPIED_FILES = 10_000
# A build would take these for its own work, or follow their paths back to the working tree.
_BUILT_SUFFIXES = (".so", ".o", ".a")
_SIGNS_OF_A_BUILD = ("CMakeCache.txt", "build.ninja", "pyvenv.cfg", "conda-meta")


def missing(entries: Iterable[Path], working_tree: Path, root: Path) -> Iterator[Path]:
    """Those that the revision lacks. Where it has the folder, what it lacks inside that."""
    for entry in entries:
        theirs, ours = working_tree / entry, root / entry
        # Bytecode is of the working tree's code, and a new package would hide an old module.
        if entry.name in ("__pycache__", ".git") or os.path.exists(f"{ours}.py"):
            continue
        if not ours.parent.resolve().is_relative_to(root) or ours.parent.is_file():
            continue  # the revision has a link or a file where the working tree has a folder
        if not os.path.lexists(ours):
            yield entry
        elif theirs.is_dir() and ours.is_dir() and not ours.is_symlink():
            yield from missing([entry / name for name in os.listdir(theirs)], working_tree, root)


def link(entry: Path, working_tree: Path, root: Path) -> None:
    theirs, ours = working_tree / entry, root / entry
    ours.parent.mkdir(parents=True, exist_ok=True)
    if entry.suffix == ".py" and theirs.is_file():
        shutil.copy(theirs, ours)  # it may look for its neighbours beside its real path
    else:
        ours.symlink_to(theirs)


def _is_worth_copying(path: Path) -> bool:
    if path.name == "build":
        return False
    size = 0
    for count, each in enumerate(path.rglob("*") if path.is_dir() else [path]):
        is_built = each.suffix in _BUILT_SUFFIXES or each.name in _SIGNS_OF_A_BUILD
        if is_built or not (each.is_file() or (each.is_dir() and not each.is_symlink())):
            return False
        size += each.stat().st_size
        if size > _MOST_COPIED_BYTES or count > _MOST_COPIED_FILES:
            return False
    return True


def copy_if_small(entry: Path, working_tree: Path, root: Path) -> None:
    """For a build, which could write through a link. Copies keep their dates, for make."""
    theirs, ours = working_tree / entry, root / entry
    if _is_worth_copying(theirs):
        ours.parent.mkdir(parents=True, exist_ok=True)
        if theirs.is_dir():
            shutil.copytree(theirs, ours, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy2(theirs, ours)


def is_unchanged_copy(entry: Path, working_tree: Path, root: Path) -> bool:
    theirs, ours = working_tree / entry, root / entry
    files = [each.relative_to(ours) for each in (ours, *ours.rglob("*")) if each.is_file()]
    return all(
        (theirs / each).exists()
        and (theirs / each).stat().st_mtime == (ours / each).stat().st_mtime
        for each in files
    )


def link_neighbours(working_tree: Path, root: Path) -> None:
    """So that a path such as ../weights leads to the same place."""
    if os.access(working_tree.parent, os.R_OK):
        for name in set(os.listdir(working_tree.parent)) - {root.name}:
            (root.parent / name).symlink_to(working_tree.parent / name)
