"""Hooks that note where a process creates its models, optimisers and loaders, and add keywords."""

import functools
import inspect
import linecache
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from torchbench_native.models import frames
from torchbench_native.models.changes import Changes, Site
from torchbench_native.redaction import redacted
from torchbench_native.text import storable

_LOADER_SETTINGS = ("num_workers", "persistent_workers", "prefetch_factor", "pin_memory")


def _users_line() -> tuple[str, int] | None:
    """The innermost line of the user's that is not in a module's constructor."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        if frames.whose(code.co_filename) is frames.Code.USERS and not (
            code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), torch.nn.Module)
        ):
            return code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def _hook(kind: Any, around: Callable[..., None]) -> None:
    make = kind.__init__
    kind.__init__ = functools.wraps(make)(lambda *args, **kwargs: around(make, *args, **kwargs))


def _with_keywords(
    make: Callable[..., None], args: Any, kwargs: Any, added: Mapping[str, Any]
) -> None:
    call = inspect.signature(make).bind(*args, **kwargs)
    call.arguments.update({k: v for k, v in added.items() if k in call.signature.parameters})
    make(*call.args, **call.kwargs)


class Constructors:
    """Installs the hooks, for the rest of the process."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.optimizer: dict[str, Any] = {}
        self.loader: dict[str, Any] = {}
        self.sites: dict[str, list[Site]] = {}
        self._lines: dict[int, tuple[str, int] | None] = {}
        _hook(DataLoader, self._make_loader)
        _hook(torch.nn.Module, self._make_module)
        for kind in vars(torch.optim).values():
            if isinstance(kind, type) and "foreach" in inspect.signature(kind).parameters:
                _hook(kind, self._make_optimizer)

    def _note(self, what: str, place: tuple[str, int] | None) -> None:
        if place is not None:
            source = storable(redacted(linecache.getline(*place).strip()))
            site = Site(frames.shown_file(place[0]), place[1], source)
            if site not in self.sites.setdefault(what, []):
                self.sites[what].append(site)

    def _make_module(self, make: Any, module: Any, /, *args: Any, **kwargs: Any) -> None:
        make(module, *args, **kwargs)
        if not torch.compiler.is_compiling():
            self._lines[id(module)] = _users_line()

    def note_model(self, model: torch.nn.Module) -> None:
        self._note("model", self._lines.get(id(model)) or _users_line())

    def _make_optimizer(self, make: Any, /, *args: Any, **kwargs: Any) -> None:
        _with_keywords(make, args, kwargs, self._changes.optimizer)
        settings = args[0].defaults
        self.optimizer = {name: settings[name] for name in ("fused", "foreach") if name in settings}
        self._note("optimizer", _users_line())

    def _make_loader(self, make: Any, /, *args: Any, **kwargs: Any) -> None:
        # Each worker would repeat the whole of an iterable dataset, which changes what is learnt.
        if isinstance(args[1] if args[1:] else kwargs.get("dataset"), IterableDataset):
            make(*args, **kwargs)
            return
        _with_keywords(make, args, kwargs, self._changes.loader)
        self.loader = self.loader or {name: getattr(args[0], name) for name in _LOADER_SETTINGS}
        self.loader.setdefault("has_epochs", hasattr(args[0].dataset, "set_epoch"))
        self._note("loader", _users_line())
