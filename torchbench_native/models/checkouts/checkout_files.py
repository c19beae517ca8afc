"""Controls a revision's access to the files of the working tree.

A checkout has links to the untracked files that are too large to copy, and lacks some files until
they are opened. An audit hook replaces a link before it is written through, refuses any other write
to the working tree, supplies the files that were held back, and logs what is read. Native code
raises no audit events, so torch's functions that save a file are wrapped as well.

This module uses only the standard library, because any Python that --setup starts runs it too.
"""

import ast
import contextlib
import functools
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchbench_native.errors import UsageError
from torchbench_native.models.checkouts.checkout import Checkout, is_installed, relative_to

_LFS_POINTER = b"version https://git-lfs"
_FILE_NAME = re.compile(r"[\w./-]{1,200}\.[A-Za-z]\w*")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each audit event that changes a folder, the argument positions of each (path, dir_fd) pair.
_CHANGES = {
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
    "shutil.rmtree": ((0, 1),),
}
_LISTINGS = ("os.listdir", "os.scandir")
_EDITS = ("os.truncate", "sqlite3.connect")  # they can change a file without an "open" event
_EVENTS = frozenset(("open", *_LISTINGS, *_EDITS, *_CHANGES))
# from_pretrained opens config.json in Python, then opens neighbours with these suffixes in native
# code.
_BESIDE_A_CONFIG = (".safetensors", ".json", ".model")
# Each takes the object to save, and then a path that native code opens.
_SAVERS = (
    "torch.save",
    "torch.export.save",
    "torch:ScriptModule.save",
    "torch:ScriptModule._save_for_mobile",
    "torch:ScriptFunction.save",
)


def is_lfs_pointer(path: str | os.PathLike[str]) -> bool:
    try:
        with open(path, "rb") as stream:
            return stream.read(len(_LFS_POINTER)) == _LFS_POINTER
    except OSError:
        return False


@dataclass
class HeldBack:
    """The files that a revision gets only if it needs them, by their paths in the checkout."""

    # Pointers to Git LFS objects that are not on this machine, with the command that fetches each.
    in_lfs: dict[str, list[str]] = field(default_factory=dict)
    # Untracked caches. Code that checks whether one exists builds its own. Code that simply opens
    # one gets the working tree's.
    caches: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, checkout: Checkout) -> "HeldBack":
        if checkout.is_working_tree:
            return cls()
        return cls(**json.loads(checkout.record("held-back.json").read_bytes()))

    def save(self, checkout: Checkout) -> None:
        checkout.record("held-back.json").write_text(json.dumps(asdict(self)))

    def fetch(self, checkout: Checkout, path: str) -> None:
        """Fetches one of the files in `in_lfs` from Git LFS."""
        command = self.in_lfs.pop(path)
        if not is_lfs_pointer(path):  # another process has fetched it
            return
        pointer, name = Path(path).read_bytes(), os.path.relpath(path, checkout.root)
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            Path(path).write_bytes(pointer)
        # If the file is only a pointer in the working tree too, this is not an error.
        if is_lfs_pointer(path) and not is_lfs_pointer(os.path.join(checkout.working_tree, name)):
            advice = "Install git-lfs, then run `git lfs install` and "
            advice += f"`git lfs fetch origin {checkout.commit[:7]}`."
            said = done.stderr.decode(errors="replace").splitlines()[-3:]
            cause = f"Git LFS gave only a pointer for {name} {checkout.label}."
            raise UsageError(cause, advice, said)

    def _beside(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        beside = [each for each in self.in_lfs if os.path.dirname(each) == folder]
        if name == "config.json":
            return [each for each in beside if each.endswith(_BESIDE_A_CONFIG)]
        if name.endswith((".onnx", ".xml")):  # their weights are in model.onnx.data or model.bin
            return [e for e in beside if e.startswith(path) or e == f"{path[:-4]}.bin"]
        return []

    def supply(self, checkout: Checkout, path: str) -> None:
        """Makes a file or folder of the revision ready to be read."""
        if self.in_lfs:
            real = os.path.realpath(path)
            for each in (real, *self._beside(real)):
                if each in self.in_lfs:
                    self.fetch(checkout, each)
        if any(relative_to(each, path) for each in self.caches) and not os.path.lexists(path):
            source = os.path.join(checkout.working_tree, os.path.relpath(path, checkout.root))
            if os.path.exists(source):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.symlink(source, path)

    def supply_named(self, checkout: Checkout, path: str) -> None:
        """Supplies a path that the user named. For a model's folder, it supplies the files too."""
        self.supply(checkout, path)
        if os.path.isdir(path):
            source = Path(checkout.working_tree, os.path.relpath(path, checkout.root))
            if path in self.caches and (source / "config.json").exists():
                for name in os.listdir(source):
                    self.supply(checkout, os.path.join(path, name))
            self.supply(checkout, os.path.join(path, "config.json"))
            inside = [e for e in self.in_lfs if os.path.dirname(e) == os.path.realpath(path)]
            if not any(Path(path).glob("*.safetensors")):
                for each in (e for e in inside if e.endswith((".bin", ".distcp"))):
                    self.fetch(checkout, each)


def supply_named(checkout: Checkout, paths: Iterable[str]) -> None:
    """Supplies files of the revision that the coordinator is about to read."""
    held_back = HeldBack.of(checkout)
    for path in paths:
        held_back.supply_named(checkout, path)


def fetch_named(checkout: Checkout, paths: Iterable[str]) -> None:
    """Fetches the named paths from Git LFS, without supplying any that are caches."""
    held_back = HeldBack(HeldBack.of(checkout).in_lfs)
    for path in paths:
        held_back.supply_named(checkout, path)


def _paths_spelled_in(code: str, working_folder: str) -> set[str]:
    """Returns the paths that appear as string literals in a Python file.

    This catches uses that raise no audit event: os.path.exists, and files that native code opens.
    """
    try:
        nodes = ast.walk(ast.parse(Path(code).read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return set()
    texts = (e.value for e in nodes if isinstance(e, ast.Constant) and isinstance(e.value, str))
    starts = working_folder, os.path.dirname(code)
    names = filter(_FILE_NAME.fullmatch, texts)
    return {os.path.normpath(os.path.join(start, name)) for name in names for start in starts}


def files_read(checkout: Checkout) -> set[str]:
    """The files that the revision's Python processes may have read, except those they wrote."""
    log = checkout.record("opened")
    entries = [*map(os.fsdecode, log.read_bytes().split(b"\0"))] if log.exists() else []
    read, written = ({e[1:] for e in entries if e.startswith(mark)} for mark in "rw")
    own_code = (e for e in read if e.endswith(".py") and relative_to(checkout.root, e))
    start = checkout.counterpart(os.getcwd())
    return read.union(*(_paths_spelled_in(each, start) for each in own_code)) - written


class _Guard:
    """The audit hook of one process."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._held_back = checkout, HeldBack.of(checkout)
        self._logged: set[str] = set()
        self._busy: set[int] = set()  # threads that are inside the hook's own file operations
        # These folders are writable even if they are inside the working tree.
        self._writable = [checkout.root, os.path.realpath(tempfile.gettempdir())]
        if not checkout.is_working_tree:
            self._writable.append(str(checkout.record("")))

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or threading.get_ident() in self._busy:
            return
        self._busy.add(threading.get_ident())
        try:
            if event == "open":
                self._before_opening(arguments[0], arguments[2])
            elif event in _EDITS:
                self._before_editing(event, arguments[0])
            elif event in _LISTINGS and isinstance(arguments[0], str | os.PathLike):
                by_an_import = "importlib" in sys._getframe(1).f_code.co_filename
                self._before_listing(os.path.abspath(arguments[0]), by_an_import)
            for path, descriptor in _CHANGES.get(event, ()):
                # Python 3.10 gives rmtree no descriptor.
                if arguments[descriptor:][:1] in ((), (-1,), (None,)):
                    self._before_changing(event, os.path.abspath(os.fsdecode(arguments[path])))
        finally:
            self._busy.discard(threading.get_ident())

    def _log(self, entry: str) -> None:
        if entry not in self._logged and not self._checkout.is_working_tree:
            self._logged.add(entry)
            with self._checkout.record("opened").open("ab") as log:
                log.write(os.fsencode(entry) + b"\0")

    def _before_listing(self, folder: str, by_an_import: bool) -> None:
        # Imports list many folders outside the checkout, which change for unrelated reasons.
        if not by_an_import or relative_to(self._checkout.root, folder):
            self._log(f"r{folder}")

    def _before_editing(self, event: str, given: Any) -> None:
        if event == "sqlite3.connect":
            name, _, query = os.fsdecode(given).removeprefix("file:").partition("?")
            if name not in ("", ":memory:") and "mode=memory" not in query:
                self._before_opening(name, os.O_RDONLY if "mode=ro" in query else os.O_RDWR)
        else:
            self._before_opening(given, os.O_WRONLY)

    def _before_opening(self, given: Any, flags: int) -> None:
        if isinstance(given, int):
            return
        path = os.path.abspath(os.fsdecode(given))
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            self._log(f"r{path}")
            self._held_back.supply(self._checkout, path)
        if flags & _WRITES:
            if flags & os.O_TRUNC:
                self._log(f"w{path}")
            self._make_private(path, keeps_content=not flags & os.O_TRUNC)

    def _before_changing(self, event: str, path: str) -> None:
        if event == "os.mkdir" and os.path.lexists(path):
            return  # mkdir will fail, as makedirs expects
        if event == "shutil.rmtree":
            self._make_private(os.path.join(path, "any"), keeps_content=False)
        else:
            self._make_private(path, keeps_content=False, follows_link=False)

    def _is_in_working_tree(self, real: str) -> bool:
        """Whether a path is the project's, and not in an environment or a temporary folder."""
        if is_installed(real):
            return False
        tree = self._checkout.working_tree
        writable = (
            e for e in self._writable if e == self._checkout.root or not relative_to(e, tree)
        )
        return bool(relative_to(tree, real)) and not any(relative_to(e, real) for e in writable)

    def _make_private(self, path: str, keeps_content: bool, follows_link: bool = True) -> None:
        """Replaces each link along the path with the revision's own folder or copy."""
        root = self._checkout.root
        own = Path(path) if follows_link else Path(path).parent
        if not self._is_in_working_tree(os.path.realpath(own)):
            return
        for link in (e for e in (*reversed(own.parents), own) if relative_to(root, e)):
            if link.is_symlink() and self._is_in_working_tree(source := os.path.realpath(link)):
                link.unlink()
                if os.path.isdir(source):
                    link.mkdir()
                    for name in os.listdir(source):
                        (link / name).symlink_to(os.path.join(source, name))
                elif keeps_content and os.path.exists(source):
                    shutil.copy2(source, link)
        if self._is_in_working_tree(os.path.realpath(own)):
            cause = f"The code {self._checkout.label} tried to write {path}, in your working tree."
            # This is not a UsageError, because code that can cope with a failed write expects an
            # OSError.
            raise PermissionError(f"{cause} Use a relative path, or one outside the project.")


def _guarded(save: Callable[..., Any], guard: _Guard) -> Callable[..., Any]:
    @functools.wraps(save)
    def guarded(obj: object, f: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(f, str | os.PathLike):
            guard("open", (f, "w", os.O_WRONLY | os.O_TRUNC))
        return save(obj, f, *args, **kwargs)

    return guarded


def _guard_torch_savers(guard: _Guard) -> None:
    if "torch" not in sys.modules:
        return
    for each in _SAVERS:
        owner, _, name = each.rpartition(".")
        with contextlib.suppress(
            AttributeError
        ):  # newer releases of torch drop TorchScript's names
            saver = pkgutil.resolve_name(owner)
            setattr(saver, name, _guarded(getattr(saver, name), guard))


def guard_working_tree(checkout: Checkout) -> None:
    """Installs the audit hook for the rest of this process.

    The working tree's side gets the hook too, so that both sides pay the same overhead.
    """
    guard = _Guard(checkout)
    sys.addaudithook(guard)
    _guard_torch_savers(guard)
