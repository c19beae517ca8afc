"""Replaces the functions through which Python, torch and safetensors reach files.

The replacements lead to the overlay. An audit hook cannot redirect a call, so it only refuses the
writes that get past them.
"""

import builtins
import contextlib
import errno
import functools
import os
import pkgutil
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torchbench_native import system
from torchbench_native.host.scripts.imports import ImportWatch
from torchbench_native.host.scripts.overlay import Overlay, os_error

Function = Callable[..., Any]
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AUDITED = frozenset(
    ("open", "os.remove", "os.rename", "os.truncate", "tempfile.mkstemp", "tempfile.mkdtemp")
)
# Functions that open their path in native code, by the module that brings them: each one's name,
# the position and keyword of its path, and whether it writes.
_NATIVE = {
    "torch": (
        ("torch:save", 1, "f", True),
        ("torch:load", 0, "f", False),
        ("torch.export:save", 1, "f", True),
        ("torch:ScriptModule.save", 1, "f", True),
        ("torch:ScriptModule._save_for_mobile", 1, "f", True),
        ("torch:ScriptFunction.save", 1, "f", True),
    ),
    "safetensors": (
        ("safetensors:serialize_file", 1, "filename", True),
        ("safetensors:safe_open", 0, "filename", False),
    ),
}


def _path(given: object, folder: int | None = None) -> str | None:
    """Returns an argument as a path, or None if it is a descriptor or a stream."""
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(given)
    return path if folder is None else os.path.join(system.path_of_descriptor(folder), path)


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], index: int, name: str) -> Any:
    return args[index] if index < len(args) else kwargs.get(name)


def _with(
    args: tuple[Any, ...], kwargs: dict[str, Any], index: int, name: str, value: str
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if index < len(args):
        return (*args[:index], value, *args[index + 1 :]), kwargs
    return args, kwargs | {name: value}


class _Builtin:
    """Stands in for a built-in function. Unlike a Python function, a class does not bind it."""

    def __init__(self, name: str, original: Function, call: Function, bypassing: set[int]) -> None:
        functools.update_wrapper(self, original)
        self._name, self._original, self._call, self._bypassing = name, original, call, bypassing

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._bypassing and threading.get_ident() in self._bypassing:
            return self._original(*args, **kwargs)
        return self._call(self._original, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


class _Entries:
    """The result of os.scandir, from a list."""

    def __init__(self, entries: list[os.DirEntry[Any]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[os.DirEntry[Any]]:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None: ...

    def close(self) -> None: ...


class FileCalls:
    """Installs the replacements, for the rest of the process."""

    def __init__(self, overlay: Overlay, imports: ImportWatch) -> None:
        self._overlay = overlay
        # Makes each call that saves a checkpoint, so that the loop's clock can time it.
        self.save: Function = lambda function, args, kwargs: function(*args, **kwargs)
        self._replace_builtins()
        for module, functions in _NATIVE.items():
            for each in functions:
                imports.after(module, functools.partial(self._replace_native, *each))
        imports.after("_sqlite3", lambda: self._replace({"_sqlite3:connect": self._connect}))
        sys.addaudithook(self._audit)

    def _replace_builtins(self) -> None:
        partial = functools.partial
        calls: dict[str, Function] = {
            "builtins:open": self._open,
            "os:open": self._os_open,
            "os:mkdir": self._mkdir,
            "os:symlink": self._link,
            "os:link": self._hard_link,
            "os:rmdir": partial(self._remove, True),
            "os:listdir": partial(self._list, list),
            "os:scandir": partial(self._list, _Entries),
            "os:lstat": partial(self._look, False),
        }
        calls |= {f"os:{name}": partial(self._remove, False) for name in ("remove", "unlink")}
        calls |= {f"os:{name}": self._rename for name in ("rename", "replace")}
        calls |= {f"os:{name}": partial(self._look, True) for name in ("stat", "access")}
        calls |= {f"os:{name}": self._edit for name in ("truncate", "chmod", "utime")}
        self._replace(calls)

    def _replace(self, calls: dict[str, Function]) -> None:
        """Replaces built-in functions, under every name that a module has given them so far."""
        stand_ins = {}
        for name, call in calls.items():
            original = pkgutil.resolve_name(name)
            stand_ins[id(original)] = _Builtin(name, original, call, self._overlay.bypassing)
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if original in able:
                    able.add(stand_ins[id(original)])
        # importlib uses these two modules directly, and only for __pycache__.
        holders = [module for name, module in sys.modules.items() if name not in ("posix", "_io")]
        holders.append(getattr(sys.modules.get("pathlib"), "_NormalAccessor", builtins))  # in 3.10
        for holder in holders:
            for name, value in [*getattr(holder, "__dict__", {}).items()]:
                if id(value) in stand_ins:
                    setattr(holder, name, stand_ins[id(value)])

    def _replace_native(self, name: str, index: int, keyword: str, writes: bool) -> None:
        try:
            original = pkgutil.resolve_name(name)
        except AttributeError:  # newer releases of torch drop TorchScript's names
            return

        @functools.wraps(original, updated=())
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if (path := _path(_argument(args, kwargs, index, keyword))) is not None:
                own = self._for_writing(path, False) if writes else self._for_reading(path)
                if own != path:
                    args, kwargs = _with(args, kwargs, index, keyword, own)
            return self.save(original, args, kwargs) if writes else original(*args, **kwargs)

        module, _, inside = name.partition(":")
        owner, _, attribute = inside.rpartition(".")
        setattr(pkgutil.resolve_name(f"{module}:{owner}"), attribute, stand_in)
        home = sys.modules.get(getattr(original, "__module__", ""))
        if getattr(home, attribute, None) is original:  # as torch.serialization.save is
            setattr(home, attribute, stand_in)

    def _for_reading(self, path: str, follows_link: bool = True) -> str:
        if not self._overlay.may_be_overlaid(path):
            return path
        with self._overlay.bypassed():
            return self._overlay.for_reading(path, follows_link)

    def _for_writing(self, path: str, keeps_content: bool) -> str:
        with self._overlay.bypassed():
            return self._overlay.for_writing(path, keeps_content)

    def _open(self, original: Function, file: Any, mode: str = "r", *args: Any, **more: Any) -> Any:
        if (path := _path(file)) is not None:
            if set(mode).isdisjoint("wax+"):
                own = self._for_reading(path)
            else:
                own = self._for_writing(path, keeps_content="+" in mode or "a" in mode)
            file = file if own == path else own
        return original(file, mode, *args, **more)

    def _os_open(self, original: Function, path: Any, flags: int, *args: Any, **more: Any) -> Any:
        if (whole := _path(path, more.get("dir_fd"))) is not None:
            if flags & _WRITES:
                path = self._for_writing(whole, not flags & (os.O_TRUNC | os.O_EXCL))
            elif (own := self._for_reading(whole)) != whole and not os.path.isdir(own):
                path = own  # a folder's files are in the real folder
        return original(path, flags, *args, **more)

    def _connect(self, original: Function, database: Any, *args: Any, **more: Any) -> Any:
        text = os.fsdecode(database)
        name, mark, query = text.removeprefix("file:").partition("?")
        if name not in ("", ":memory:") and "mode=memory" not in query:
            own = self._for_reading(name) if "mode=ro" in query else self._for_writing(name, True)
            database = f"file:{own}{mark}{query}" if text.startswith("file:") else own
        return original(database, *args, **more)

    def _look(self, follows: bool, original: Function, path: Any, *args: Any, **more: Any) -> Any:
        if (name := _path(path)) is not None and self._overlay.may_be_overlaid(name):
            whole = _path(path, more.get("dir_fd"))
            assert whole is not None
            own = self._for_reading(whole, more.get("follow_symlinks", follows))
            with self._overlay.bypassed():  # a folder that was made again is the real one
                path = whole if os.path.isdir(own) and os.path.isdir(whole) else own
        return original(path, *args, **more)

    def _edit(self, original: Function, path: Any, *args: Any, **more: Any) -> Any:
        if (whole := _path(path, more.get("dir_fd"))) is not None and os.path.exists(whole):
            path = self._for_writing(whole, keeps_content=True)
        return original(path, *args, **more)

    def _list(self, kind: Function, original: Function, path: Any = os.curdir) -> Any:
        if not self._overlay.has_changes:
            return original(path)
        folder = system.path_of_descriptor(path) if isinstance(path, int) else _path(path) or ""

        def is_shown(entry: Any) -> bool:
            inside = os.path.join(folder, os.fsdecode(getattr(entry, "name", entry)))
            return not self._overlay.may_be_overlaid(inside) or os.path.lexists(inside)

        return kind([each for each in original(path) if is_shown(each)])

    def _mkdir(self, original: Function, path: Any, *args: Any, **more: Any) -> None:
        whole = _path(path, more.get("dir_fd"))
        assert whole is not None
        with self._overlay.bypassed():
            # The script runs several times, and must not fail on its own output folder.
            if not (self._overlay.was_made_by_another_process(whole) and os.path.isdir(whole)):
                original(self._overlay.for_creating(whole), *args, **more)

    def _link(self, original: Function, src: Any, dst: Any, *args: Any, **more: Any) -> None:
        whole = _path(dst, more.get("dir_fd"))
        assert whole is not None
        with self._overlay.bypassed():
            if (own := self._overlay.for_creating(whole)) != whole:  # a relative link would break
                src = os.path.abspath(os.path.join(os.path.dirname(whole), os.fsdecode(src)))
            original(src, own, *args, **more)

    def _hard_link(self, original: Function, src: Any, dst: Any, **more: Any) -> None:
        source, target = _path(src, more.get("src_dir_fd")), _path(dst, more.get("dst_dir_fd"))
        assert source is not None and target is not None
        with self._overlay.bypassed():
            seen, own = self._overlay.for_reading(source), self._overlay.for_creating(target)
            if own == target and seen == source:
                original(src, dst, **more)
            elif os.path.lexists(own):
                raise os_error(errno.EEXIST, target)
            else:  # a write through a link would reach the original
                shutil.copy2(seen, own)

    def _remove(self, is_folder: bool, _original: Function, path: Any, **more: Any) -> None:
        whole = _path(path, more.get("dir_fd"))
        assert whole is not None
        with self._overlay.bypassed():
            self._overlay.remove(whole, is_folder)

    def _rename(self, _original: Function, src: Any, dst: Any, **more: Any) -> None:
        source, target = _path(src, more.get("src_dir_fd")), _path(dst, more.get("dst_dir_fd"))
        assert source is not None and target is not None
        with self._overlay.bypassed():
            self._overlay.rename(source, target)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _AUDITED or (event == "open" and not arguments[2] & _WRITES):
            return
        if threading.get_ident() in self._overlay.bypassing:
            return
        paths = [*filter(None, map(_path, arguments[: 2 if event == "os.rename" else 1]))]
        with self._overlay.bypassed(), contextlib.suppress(ValueError):
            if event.startswith("tempfile"):
                self._overlay.note_temporary(paths[0])
                return
            for path in paths:
                if self._overlay.is_protected(path) and not os.path.isdir(path):
                    cause = f"The script tried to change {path} in a way that cannot be redirected."
                    raise PermissionError(f"{cause} To permit that, add --allow-writes.")
