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
from torchbench_native.errors import ModelError, UsageError
from torchbench_native.models.checkouts.checkout import Checkout, is_installed, relative_to
from torchbench_native.models.checkouts.checkout_files import HeldBack, files_read, is_lfs_pointer
from torchbench_native.processes.executors.choosing import refuse_live
from torchbench_native.spec import ModelSpec
from torchbench_native.text import storable
from torchbench_native.workflows.common import inspection
from torchbench_native.workflows.common.overwriting import unwatched
from torchbench_native.workflows.revisions import building, untracked
from torchbench_native.workflows.revisions.git import GitError, Repository

_PREFIX = "torchbench-revisions-"
_TIME_TO_LOCK_SECONDS = 10
_OPENED_NATIVELY = (".pt", ".ptl", ".pt2", ".pte", ".safetensors", ".onnx", ".xml", ".so", ".model")


def repository_of(spec: ModelSpec) -> Repository:
    """Returns the repository that holds the model's code or file, or else the working folder."""
    refuse_live([spec], "A revision")
    source, here = spec.source, Path(spec.process.folder or os.curdir).resolve()
    path = source.file.path if source.file else source.code
    if path and os.path.isabs(path):
        with contextlib.suppress(UsageError):
            return Repository.around(Path(path).parent, here)
    return Repository.around(here, here)


def _delete_abandoned() -> None:
    """Deletes the checkouts that killed processes left behind."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), (folder / "lock").open("rb") as lock:
            age = time.time() - os.fstat(lock.fileno()).st_mtime
            if age > _TIME_TO_LOCK_SECONDS and system.lock(lock):
                shutil.rmtree(folder)


def _export(repository: Repository, commit: str, root: Path, bare: Checkout) -> HeldBack:
    label, index = bare.label, Path(tempfile.mkdtemp(dir=bare.record(""))) / "index"
    try:
        submodules, in_lfs = repository.export(commit, root, index)
    except GitError as error:
        cause = f"The files {label} cannot be checked out. {error.cause}"
        raise UsageError(cause, "Fetch what is missing.") from None
    for path, its_commit in submodules.items():
        inner = Repository(repository.root / path)
        if not (inner.root / ".git").exists():
            continue  # the submodule is not checked out in the working tree either
        if inner.find(its_commit) is None:
            cause = f"The submodule {storable(path)} lacks {its_commit[:7]}, its commit {label}."
            raise UsageError(cause, "Run `git fetch` in it, with --unshallow if it is shallow.")
        in_lfs |= _export(inner, its_commit, root / path, bare).in_lfs
    return HeldBack(in_lfs)


def _fetch_models_that_code_names(bare: Checkout, held_back: HeldBack) -> None:
    """Fetches the Git LFS model files that the code mentions.

    Native code opens such files, so no Python hook could fetch them on demand.
    """
    if not (models := [each for each in held_back.in_lfs if each.endswith(_OPENED_NATIVELY)]):
        return
    files = (each for kind in ("*.py", "*.y*ml") for each in Path(bare.root).rglob(kind))
    code = b"\n".join(each.read_bytes() for each in files if each.is_file())
    for path in models:
        if os.fsencode(os.path.basename(path)) in code:
            with contextlib.suppress(UsageError):  # the file may be unrelated to the model
                replace(held_back, in_lfs=dict(held_back.in_lfs)).supply(bare, path)


class Checkouts(contextlib.ExitStack):
    """Context manager that creates temporary git checkouts and deletes them on exit."""

    def __init__(self, repository: Repository, setup: str | None, timeout: float | None) -> None:
        super().__init__()
        if setup is not None:
            building.refuse_installing(setup)
        self.repository, self._setup, self._timeout = repository, setup, timeout
        self._untracked = repository.untracked()
        self.untracked_stamp = untracked.stamp(self._untracked, repository.root)
        self._mirrors: dict[str, untracked.Mirror] = {}  # by root
        _delete_abandoned()
        temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        self._folder = Path(self.enter_context(temporary)).resolve()
        system.lock(self.enter_context((self._folder / "lock").open("wb")))

    def working_tree(self) -> Checkout:
        root, changed = self.repository.root, self.repository.changed()
        with unwatched():
            paths = ((each, root / each) for each in changed)
            contents = [(e, own.is_file() and inspection.sha256(str(own))) for e, own in paths]
        changes = hashlib.sha256(ascii(contents).encode()).hexdigest() if changed else ""
        head, label = self.repository.resolve("HEAD"), "in the working tree"
        bare = Checkout(str(root), str(root), head, label, frozenset(self._untracked))
        return replace(bare, uncommitted=changes, untracked_stamp=self.untracked_stamp)

    def _is_temporary(self, path: Path) -> bool:
        """Whether `path` is our or torch.compile's temporary folder, in a project's TMPDIR."""
        is_ours = path.name.startswith(("torchbench-", "torchinductor_"))
        return is_ours and path.parent == self._folder.parent

    def _build(self, setup: str, bare: Checkout, held_back: HeldBack) -> None:
        root, tree = Path(bare.root), self.repository.root
        here = Path.cwd().relative_to(tree) if Path.cwd().is_relative_to(tree) else Path()
        (root / here).mkdir(parents=True, exist_ok=True)
        pointers = [each for each in held_back.in_lfs if is_lfs_pointer(each)]
        for each in pointers:  # so that the access time shows whether the build read it
            os.utime(each, ns=(0, os.stat(each).st_mtime_ns))
        failure = None
        try:
            building.build(setup, bare, root / here, self._timeout)
        except ModelError as error:
            failure = error
        read = [each for each in pointers if os.path.exists(each) and os.stat(each).st_atime_ns]
        if needed := [*filter(is_lfs_pointer, read)]:
            for each in needed:
                held_back.fetch(bare, each)
            self._build(setup, bare, held_back)
        elif failure:
            raise failure

    def _complete(self, bare: Checkout, held_back: HeldBack) -> frozenset[Path]:
        """Builds a checkout and adds untracked files. Returns those that the build did not make."""
        root, tree, shared = Path(bare.root), self.repository.root, []
        mirror = self._mirrors[bare.root] = untracked.Mirror(tree, root, self._is_temporary)

        def missing() -> list[Path]:
            """Returns the untracked entries still to add. A revision never gets shared caches."""
            entries = untracked.missing(self._untracked, tree, root)
            return [e for e in entries if not any(map((root / e).is_relative_to, mirror.caches))]

        def save() -> None:
            held_back.caches = [*map(str, mirror.caches)]
            held_back.save(bare)

        if self._setup is not None:
            with unwatched():
                mirror.add_for_a_build(wanted := missing())
            save()
            self._build(self._setup, bare, held_back)
            copies = (each for each in wanted if (root / each).exists())
            shared = [each for each in copies if untracked.is_unchanged_copy(each, tree, root)]
        with unwatched():
            mirror.add(rest := missing())
        save()
        untracked.link_neighbours(tree, root)
        return frozenset([*shared, *rest])

    def revision(self, commit: str, written: str = "") -> Checkout:
        """Checks out and builds a commit. `written` is the name that the user gave it."""
        short, tree = commit[:7], self.repository.root
        is_hash = commit.startswith(written)
        label = f"at {short}" if is_hash else f"at {storable(written)} ({short})"
        own = Path(tempfile.mkdtemp(dir=self._folder))
        root = own / "beside" / (tree.name or "root")
        bare = Checkout(str(root), str(tree), commit, label, setup=self._setup)
        try:
            held_back = _export(self.repository, commit, root, bare)
            differ = building.native_sources_differ(root, tree)
            _fetch_models_that_code_names(bare, held_back)
            shared = self._complete(bare, held_back)
            _fetch_models_that_code_names(bare, held_back)  # again, including the untracked code
        except BaseException:
            shutil.rmtree(own, ignore_errors=True)
            raise
        stamp = self.untracked_stamp
        return replace(bare, untracked=shared, untracked_stamp=stamp, native_sources_differ=differ)

    def files_read_by(self, checkout: Checkout) -> dict[str, untracked.Version]:
        """Returns the files that a revision read, besides its commit and installed libraries."""
        tree, found = self.repository.root, {}
        for path in (each for each in files_read(checkout) if not is_installed(each)):
            if (relative := relative_to(checkout.root, path)) is not None:
                # A missing file that was looked for counts too, because it may appear later.
                is_shared = checkout.is_untracked(relative) or not os.path.lexists(path)
                path = str(tree / relative) if is_shared else ""
            elif (beside := relative_to(os.path.dirname(checkout.root), path)) is not None:
                path = str(tree.parent / beside)
            is_temporary = any(map(self._is_temporary, Path(path).parents))
            if path and not (is_temporary or path.endswith(".pyc") or system.is_virtual(path)):
                found[path] = untracked.version_of(path)
        return found | self._mirrors[checkout.root].read_so_far()

    def delete(self, checkout: Checkout) -> None:
        """Deletes one checkout early."""
        assert Path(checkout.root).is_relative_to(self._folder)
        del self._mirrors[checkout.root]
        shutil.rmtree(checkout.record(""), ignore_errors=True)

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
