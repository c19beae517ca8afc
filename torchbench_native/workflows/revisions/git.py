"""A wrapper around the `git` program."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from torchbench_native.errors import UsageError
from torchbench_native.models.checkouts.checkout_files import is_lfs_pointer
from torchbench_native.results.details.bisection import Commit
from torchbench_native.text import storable
from torchbench_native.workflows.common.overwriting import unwatched

# Git hooks set these variables, which would point every git call at the hook's repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
# With any of these on, a call would write to .git, or leave files out.
_SWITCHED_OFF = ("core.fsmonitor", "core.splitIndex", "core.sparseCheckout", "index.sparse")
_WITHOUT_LFS = [
    word
    for name in ("process=", "smudge=", "required=false")
    for word in ("-c", f"filter.lfs.{name}")
]
_PATHS_A_CALL = 200
_SUBMODULE_MODE = "160000"
FETCH_HISTORY = "Run `git fetch --unshallow`, or in CI raise the checkout's fetch-depth."


class GitError(UsageError):
    """A git command failed. The message quotes git's error."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATING}


@dataclass(frozen=True)
class Repository:
    """A working tree, by its top folder."""

    root: Path

    @classmethod
    def around(cls, folder: Path, working_folder: Path) -> Repository:
        """Returns the repository that contains `folder`.

        A submodule counts as part of its parent, unless the user works inside it.
        """
        try:
            root = Path(cls(folder).ask("rev-parse", "--show-toplevel"))
        except GitError as error:
            cause = f"{storable(folder)} is not in a readable git working tree. {error.cause}"
            advice = "Run this inside the project's checkout, or give `compare` two models."
            raise UsageError(cause, advice) from None
        parent = cls(root).ask("rev-parse", "--show-superproject-working-tree")
        if parent and not working_folder.is_relative_to(root):
            return cls.around(Path(parent), working_folder)
        return cls(root.resolve())

    @property
    def _command(self) -> list[str]:
        settings = [word for name in _SWITCHED_OFF for word in ("-c", f"{name}=false")]
        command = ["git", "--no-optional-locks", "-C", str(self.root), *settings]
        return [*command, "-c", f"core.hooksPath={os.devnull}"]

    def ask(self, *words: str, **variables: str) -> str:
        try:
            done = subprocess.run(
                [*self._command, *words],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment() | variables,
            )
        except FileNotFoundError:
            raise UsageError("Revisions need the git program.", "Install git.") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise GitError(f"git said: {said.rstrip('.') or 'nothing'}.")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def _entries(self, *words: str, **variables: str) -> list[str]:
        return [
            each for each in self.ask(words[0], "-z", *words[1:], **variables).split("\0") if each
        ]

    @property
    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def find(self, revision: str) -> str | None:
        """Returns the commit's full hash, or None if there is no such revision."""
        try:
            # In two steps, since a suffix would become part of a search such as :/fix.
            named = self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", revision)
            return self.ask("rev-parse", "--verify", "--quiet", f"{named}^{{commit}}")
        except GitError:
            return None

    def resolve(self, revision: str) -> str:
        if (commit := self.find(revision)) and not commit.startswith("^"):
            return commit
        cause, advice = f"git knows no revision {revision!r}", "Check the name, or fetch it."
        if self.find(f"origin/{revision}"):
            advice = f"Did you mean origin/{revision}?"
        elif self.is_shallow:
            cause, advice = f"{cause} in this shallow clone", FETCH_HISTORY
        raise UsageError(f"{cause}.", advice)

    def merge_base(self, first: str, second: str) -> str:
        try:
            return self.ask("merge-base", first, second)
        except GitError:
            cause = f"{first[:7]} and {second[:7]} have no common ancestor"
            if self.is_shallow:
                raise UsageError(f"{cause} in this shallow clone.", FETCH_HISTORY) from None
            raise UsageError(f"{cause}.", "Name two commits of one history.") from None

    def commits(self, *selection: str) -> list[Commit]:
        """Returns the commits that `git log` selects, oldest first."""
        how = "--reverse", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%P%n%as%n%s"
        fields = (each.split("\n", 3) for each in self._entries("log", *how, *selection, "--"))
        return [
            Commit(name, storable(text), day, parents.split())
            for name, parents, day, text in fields
        ]

    def commit(self, name: str) -> Commit:
        return self.commits("--no-walk", name)[0]

    def untracked(self) -> list[Path]:
        """Returns the untracked and ignored paths. A folder with nothing tracked is one entry."""
        found = [*map(Path, self._entries("ls-files", "--others", "--directory"))]
        for path in (self.root / each for each in self.submodules()):
            if (path / ".git").exists():
                found += [path.relative_to(self.root) / e for e in Repository(path).untracked()]
        return found

    def changed(self) -> list[Path]:
        """Returns the tracked files that differ from HEAD.

        A changed submodule's commit is included as a path inside that submodule.
        """
        how = "--porcelain", "--untracked-files=no", "--no-renames"
        with unwatched():
            found = [Path(each[3:]) for each in self._entries("status", *how)]
        for path in [each for each in found if (self.root / each / ".git").exists()]:
            inner = Repository(self.root / path)  # a submodule, whose commit may have moved too
            found += [path / each for each in (inner.resolve("HEAD"), *map(str, inner.changed()))]
        return found

    def submodules(self, **variables: str) -> dict[Path, str]:
        """Maps each submodule to the commit that the index records for it."""
        entries = (
            each.split("\t", 1) for each in self._entries("ls-files", "--stage", **variables)
        )
        return {
            Path(p): facts.split()[1] for facts, p in entries if facts.startswith(_SUBMODULE_MODE)
        }

    def _has_lfs_object(self, pointer: Path) -> bool:
        if not (found := re.search(rb"oid sha256:((..)(..)\w+)", pointer.read_bytes())):
            return False
        name, first, second = (each.decode() for each in found.groups())
        return (self._lfs_objects / first / second / name).exists()

    @functools.cached_property
    def _lfs_objects(self) -> Path:
        return self.root / self.ask("rev-parse", "--git-common-dir") / "lfs" / "objects"

    def export(
        self, commit: str, folder: Path, index: Path
    ) -> tuple[dict[Path, str], dict[str, list[str]]]:
        """Writes a commit's files, through an index of our own. It fetches nothing.

        Returns its submodules, which stay empty; and the Git LFS files that are still pointers,
        each with the command that fetches it.
        """
        folder.mkdir(parents=True, exist_ok=True)
        git_folder = self.ask("rev-parse", "--absolute-git-dir")
        ours = {"GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(folder), "GIT_DIR": git_folder}
        there, write = Repository(folder), ("checkout-index", "--force")
        there.ask("read-tree", commit, **ours)
        there.ask(*_WITHOUT_LFS, *write, "--all", **ours)
        in_lfs = there._entries("ls-files", ":(attr:filter=lfs)", **ours)
        pointers = [each for each in in_lfs if is_lfs_pointer(folder / each)]
        here = [each for each in pointers if self._has_lfs_object(folder / each)]
        for start in range(0, len(here), _PATHS_A_CALL):
            there.ask(*write, "--", *here[start : start + _PATHS_A_CALL], **ours)
        fetch = ["env", *(f"{name}={value}" for name, value in ours.items()), *there._command]
        return there.submodules(**ours), {
            str(folder / each): [*fetch, *write, "--", each]
            for each in pointers
            if is_lfs_pointer(folder / each)
        }
