"""One version of a project's files: a git revision in a temporary folder, or the working tree."""

import os
from dataclasses import dataclass
from pathlib import Path

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_installed(path: str) -> bool:
    """It belongs to Python's environment, which may well lie inside the working tree."""
    # Not pathlib, which takes 20 ms over torch's modules, several times in each replicate.
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return in_packages or f"{path}{os.sep}".startswith(_STANDARD_LIBRARY)


def relative_to(folder: str, path: str | os.PathLike[str]) -> Path | None:
    """None if the path lies outside the folder."""
    return Path(path).relative_to(folder) if Path(path).is_relative_to(folder) else None


@dataclass(frozen=True)
class Checkout:
    """Its folders are real paths, without links."""

    root: str
    working_tree: str
    commit: str
    label: str  # as it follows a model's name: "at main", or "in the working tree"
    # What it has from the working tree because git does not track it, relative to the root.
    untracked: frozenset[Path] = frozenset()
    uncommitted: str = ""  # a hash of the working tree's changes, if it has any
    untracked_stamp: str = ""  # a hash of the sizes and dates of untracked code and weights
    native_sources_differ: bool = False  # from the working tree's
    setup: str | None = None  # the command that built it

    @property
    def is_working_tree(self) -> bool:
        return self.root == self.working_tree

    def record(self, name: str) -> Path:
        """A file of ours about a revision, which lies outside its root and is deleted with it."""
        return Path(self.root).parents[1] / name

    def is_untracked(self, relative: Path) -> bool:
        return not self.untracked.isdisjoint([relative, *relative.parents])

    def counterpart(self, path: str) -> str:
        """Where this version has a file of the working tree. Any other path stays as it is."""
        folder, name = os.path.split(path)
        # The name itself first, since git may track a link that leads elsewhere in each version.
        for real in (os.path.join(os.path.realpath(folder), name), os.path.realpath(path)):
            if relative_to(self.root, real) is not None:
                break
            if (relative := relative_to(self.working_tree, real)) is not None:
                return str(self.root / relative)
        return path
