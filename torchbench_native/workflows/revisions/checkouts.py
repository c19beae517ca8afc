"""Makes checkouts of revisions in a temporary folder, and deletes them."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from torchbench_native import system
from torchbench_native.errors import UsageError
from torchbench_native.models.checkout import Checkout
from torchbench_native.processes.executors.choosing import refuse_live
from torchbench_native.spec import ModelSpec
from torchbench_native.text import listed, storable
from torchbench_native.workflows import inspection
from torchbench_native.workflows.revisions import building, untracked
from torchbench_native.workflows.revisions.git import GitError, Repository

_PREFIX = "torchbench-revisions-"
_TIME_TO_LOCK_SECONDS = 10
_LFS_POINTER = b"version https://git-lfs"


def repository_of(spec: ModelSpec) -> Repository:
    """The one that holds the model's code or file; or else that of the working folder."""
    refuse_live([spec], "A revision")
    source, here = spec.source, Path(spec.process.folder or os.curdir).resolve()
    path = source.file.path if source.file else source.code
    if path and os.path.isabs(path):
        with contextlib.suppress(UsageError):
            return Repository.around(Path(path).parent, here)
    return Repository.around(here, here)


def _delete_abandoned() -> None:
    """A process that was killed could not delete its own."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), (folder / "lock").open("rb") as lock:
            age = time.time() - os.fstat(lock.fileno()).st_mtime
            if age > _TIME_TO_LOCK_SECONDS and system.lock(lock):
                shutil.rmtree(folder)


def _is_lfs_pointer(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def _export(repository: Repository, commit: str, root: Path, index: Path, label: str) -> None:
    try:
        submodules, in_lfs = repository.export(commit, root, index)
    except GitError as error:
        advice = "Fetch what is missing; for Git LFS, with `git lfs fetch --all`."
        raise UsageError(
            f"The files {label} cannot be checked out. {error.cause}", advice
        ) from None
    # One that is a pointer in the working tree too is of no use to the model.
    pointers = [each for each in in_lfs if _is_lfs_pointer(root / each)]
    if needed := [storable(e) for e in pointers if not _is_lfs_pointer(repository.root / e)]:
        cause = f"Git LFS gave only a pointer for {listed(needed)} {label}."
        raise UsageError(
            cause, "Install git-lfs, then run `git lfs install` and `git lfs fetch --all`."
        )
    for path, its_commit in submodules.items():
        inner = Repository(repository.root / path)
        if not (inner.root / ".git").exists():
            continue  # the working tree does without it too
        if inner.find(its_commit) is None:
            cause = f"The submodule {storable(path)} lacks {its_commit[:7]}, its commit {label}."
            raise UsageError(cause, "Run `git fetch` in it, with --unshallow if it is shallow.")
        _export(inner, its_commit, root / path, index, label)


class Checkouts(contextlib.ExitStack):
    """Leaving it deletes all that it made."""

    def __init__(self, repository: Repository, setup: str | None, timeout: float | None) -> None:
        super().__init__()
        if setup is not None:
            building.refuse_installing(setup)
        self.repository, self._setup, self._timeout = repository, setup, timeout
        self._untracked = repository.untracked()
        self.untracked_stamp = untracked.stamp(self._untracked, repository.root)
        _delete_abandoned()
        temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        self._folder = Path(self.enter_context(temporary)).resolve()
        system.lock(self.enter_context((self._folder / "lock").open("wb")))

    def working_tree(self) -> Checkout:
        root, changed = self.repository.root, self.repository.changed()
        contents = [(e, (root / e).is_file() and inspection.sha256(str(root / e))) for e in changed]
        changes = hashlib.sha256(ascii(contents).encode()).hexdigest() if changed else ""
        head, label = self.repository.resolve("HEAD"), "in the working tree"
        bare = Checkout(str(root), str(root), head, label, frozenset(self._untracked))
        return replace(bare, uncommitted=changes, untracked_stamp=self.untracked_stamp)

    def _build_and_link(self, bare: Checkout) -> frozenset[Path]:
        """Builds it, and adds the untracked files. Returns those that the build did not make."""
        root, tree, shared = Path(bare.root), self.repository.root, []
        if self._setup is not None:
            wanted = [*untracked.missing(self._untracked, tree, root)]
            untracked.copy_small_ones(wanted, tree, root)
            here = Path.cwd().relative_to(tree) if Path.cwd().is_relative_to(tree) else Path()
            (root / here).mkdir(parents=True, exist_ok=True)
            building.build(self._setup, bare, root / here, self._timeout)
            copies = (each for each in wanted if (root / each).exists())
            shared = [each for each in copies if untracked.is_unchanged_copy(each, tree, root)]
        for entry in [*untracked.missing(self._untracked, tree, root)]:
            untracked.link(entry, tree, root)
            shared.append(entry)
        untracked.link_neighbours(tree, root)
        return frozenset(shared)

    def revision(self, commit: str, written: str = "") -> Checkout:
        """`written` is the user's name for it."""
        short, tree = commit[:7], self.repository.root
        is_hash = commit.startswith(written)
        label = f"at {short}" if is_hash else f"at {storable(written)} ({short})"
        own = Path(tempfile.mkdtemp(dir=self._folder))
        root = own / "beside" / (tree.name or "root")
        bare = Checkout(str(root), str(tree), commit, label, setup=self._setup)
        try:
            _export(self.repository, commit, root, own / "index", label)
            differ = building.native_sources_differ(root, tree)
            shared = self._build_and_link(bare)
        except BaseException:
            shutil.rmtree(own, ignore_errors=True)
            raise
        stamp = self.untracked_stamp
        return replace(bare, untracked=shared, untracked_stamp=stamp, native_sources_differ=differ)

    def delete(self, checkout: Checkout) -> None:
        """A revision, ahead of the rest."""
        assert Path(checkout.root).is_relative_to(self._folder)
        shutil.rmtree(Path(checkout.root).parents[1], ignore_errors=True)

    def sides(self, against: str) -> tuple[Checkout, Checkout]:
        """The baseline and the candidate, from REV, A..B or A...B as `git diff` reads them."""
        resolve = self.repository.resolve
        if not (found := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", against := against.strip())):
            return self.revision(resolve(against), against), self.working_tree()
        first, second = found[1] or "HEAD", found[3] or "HEAD"
        baseline, candidate = resolve(first), resolve(second)
        if found[2] == "...":
            baseline, first = self.repository.merge_base(baseline, candidate), ""
        return self.revision(baseline, first), self.revision(candidate, second)
