"""One version of a project's files: a git revision in a temporary folder, or the working tree."""

import os
from dataclasses import dataclass
from pathlib import Path

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_installed(path: str) -> bool:
    """Whether a path is in Python's environment, which may itself be inside the working tree."""
    # pathlib is avoided: it takes 20 ms over all of torch's modules, several times per replicate.
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return in_packages or f"{path}{os.sep}".startswith(_STANDARD_LIBRARY)


def relative_to(folder: str, path: str | os.PathLike[str]) -> Path | None:
    """Returns the path relative to the folder, or None if it is outside the folder."""
    return Path(path).relative_to(folder) if Path(path).is_relative_to(folder) else None


@dataclass(frozen=True)
class Checkout:
    """A version of the project's files. Its folders are real paths, without symbolic links."""

    root: str
    working_tree: str
    commit: str
    label: str  # the words after a model's name: "at main", or "in the working tree"
    # The paths, relative to the root, that come from the working tree because git does not track
    # them.
    untracked: frozenset[Path] = frozenset()
    uncommitted: str = ""  # a hash of the working tree's changes, if it has any
    untracked_stamp: str = ""  # a hash of the sizes and dates of untracked code and weights
    native_sources_differ: bool = False  # compared with the working tree
    setup: str | None = None  # the command that built it

    @property
    def is_working_tree(self) -> bool:
        return self.root == self.working_tree

    def record(self, name: str) -> Path:
        """The path of a bookkeeping file, which is outside the root but is deleted with it."""
        return Path(self.root).parents[1] / name

    def is_untracked(self, relative: Path) -> bool:
        return not self.untracked.isdisjoint([relative, *relative.parents])

    def counterpart(self, path: str) -> str:
        """Maps a path in the working tree to this version. Other paths are returned unchanged."""
        folder, name = os.path.split(path)
        # The unresolved name is tried first, because git may track a link whose target differs
        # between versions.
        for real in (os.path.join(os.path.realpath(folder), name), os.path.realpath(path)):
            if relative_to(self.root, real) is not None:
                break
            if (relative := relative_to(self.working_tree, real)) is not None:
                return str(self.root / relative)
        return path
