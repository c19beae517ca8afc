"""Makes a process import one checkout's copy of the project's code.

This module uses only the standard library, because any Python that --setup starts runs it too.
"""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import sys
import urllib.parse
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from torchbench_native.models.checkouts.checkout import Checkout, is_installed, relative_to
from torchbench_native.models.checkouts.checkout_files import guard_working_tree

_VARIABLE = "TORCHBENCH_CHECKOUT"
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_FOLDERS = ("", "src", "python", "lib")  # where a project keeps its packages
_NAMES_A_CACHE = re.compile(r"^(?!TORCHBENCH_).*(CACHE|(HF|TORCH)_HOME$|EXTENSIONS_DIR$)")
OURSELVES = __name__.partition(".")[0]


def is_own(checkout: Checkout, file: str) -> bool:
    """Whether a file belongs to this checkout, and so can differ between revisions."""
    relative = relative_to(checkout.root, os.path.realpath(file))
    return relative is not None and not is_installed(file) and not checkout.is_untracked(relative)


class _Install(NamedTuple):
    """The result of `pip install FOLDER` for a folder of the project."""

    folder: str
    copies: set[str]  # installed copies of its modules; an editable install has none
    compiled: set[str]


def _installs(checkout: Checkout) -> Iterator[_Install]:
    """Yields the project's installs, found from their PEP 610 records."""
    for site in filter(is_installed, sys.path):
        for record in Path(site).glob("*.dist-info/direct_url.json"):
            with contextlib.suppress(OSError, ValueError, KeyError):
                origin = json.loads(record.read_bytes())
                path = urllib.parse.unquote(origin["url"].removeprefix("file://"))
                if not relative_to(checkout.root, folder := checkout.counterpart(path)):
                    continue
                listed_files = importlib.metadata.PathDistribution(record.parent).files or ()
                files = {os.path.join(site, each) for each in listed_files}
                copies = set() if origin["dir_info"].get("editable") else files
                yield _Install(folder, copies, {each for each in files if each.endswith(".so")})


def _package_folders(checkout: Checkout, starts: Sequence[str]) -> list[Path]:
    """Returns the source folders of the checkout's root, and of each project around `starts`."""
    inside = (relative_to(checkout.root, os.path.realpath(each)) for each in starts)
    above = (checkout.root / each for own in inside if own for each in (own, *own.parents))
    projects = [each for each in above if any((each / n).exists() for n in _PROJECT_FILES)]
    folders = (each / name for each in [*projects, Path(checkout.root)] for name in _SOURCE_FOLDERS)
    plain = (each for each in folders if each.is_dir() and not (each / "__init__.py").exists())
    return list(dict.fromkeys(plain))


def is_copy(other: Path, package: Path) -> bool:
    """Whether two packages are copies, judged by most of their module names being the same."""
    first, second = ({file.name for file in each.glob("*.py")} for each in (other, package))
    return 2 * len(first & second) > len(first | second)


class _Redirect:
    """Import finder that redirects imports from the working tree to the checkout.

    An editable install, or a path in the code, would otherwise lead to the working tree.
    """

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout

    def _own(self, path: str) -> str:
        checkout, real = self._checkout, os.path.realpath(path)
        return path if is_installed(path) else checkout.counterpart(real)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == OURSELVES:
            return None
        others = (e for e in list(sys.meta_path) if e is not self and hasattr(e, "find_spec"))
        found = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if found is None:
            return None
        if not found.has_location or found.origin is None:
            if found.submodule_search_locations:  # a namespace package
                found.submodule_search_locations = [
                    *map(self._own, found.submodule_search_locations)
                ]
            return found
        own = Path(self._own(found.origin))
        if str(own) == found.origin or not own.is_relative_to(self._checkout.root):
            return found
        if own.exists():
            return importlib.util.spec_from_file_location(name, own)
        # A package may have been a plain module in this revision, or the other way round.
        folder = own.parent.parent if own.stem == "__init__" else own.parent
        if other_form := PathFinder.find_spec(name, [str(folder)]):
            return other_form
        raise ModuleNotFoundError(f"There is no module {name!r} {self._checkout.label}", name=name)


def _search(folders: Sequence[Path], installed: set[Path], packages: dict[str, Path]) -> None:
    """Adds folders to sys.path: ahead of pip's copy, or else last so as to hide no library."""
    sites = [each for each in sys.path if each.endswith("-packages")]
    pairs = ((Path(site, name), own) for site in sites for name, own in packages.items())
    copied = {own.name for other, own in pairs if is_copy(other, own)}
    for folder in folders:
        by_pip = not installed.isdisjoint([folder, folder.parent])
        ahead = by_pip or any((folder / name).is_dir() for name in copied)
        sys.path.insert(sys.path.index(sites[0]) if ahead else len(sys.path), str(folder))


def _move_cache_variables(checkout: Checkout) -> None:
    """Points cache variables at the checkout, because CI often keeps caches in the project."""
    for name, value in os.environ.items():
        if _NAMES_A_CACHE.search(name) and os.path.isabs(value) and not is_installed(value):
            os.environ[name] = checkout.counterpart(value)


class OtherCopies(NamedTuple):
    """The other places from which a process could import the project's code."""

    packages: dict[str, Path]  # the working tree's packages, by name
    copied_by_pip: set[str]
    compiled_by_pip: set[str]


def enter(checkout: Checkout, files: Sequence[str] = ()) -> OtherCopies:
    """Switches this process's imports to the checkout, permanently.

    `files` are the model's files. The projects that contain them are searched too.
    """
    guard_working_tree(checkout)
    _move_cache_variables(checkout)
    # setuptools' strict editable install is a folder of links, which _Redirect follows.
    stay = [each for each in sys.path if is_installed(each) or "__editable__" in each]
    sys.path[:] = [each if each in stay else checkout.counterpart(each) for each in sys.path]
    installs = [*_installs(checkout)]
    compiled = {file for each in installs for file in each.compiled}
    # A compiled library that is vendored in the project cannot run from its sources.
    installs = [e for e in installs if e.folder == checkout.root or not (e.copies and e.compiled)]
    installed = [each.folder for each in installs]
    folders = _package_folders(checkout, [*files, os.getcwd(), *installed])
    packages = {
        init.parent.name: checkout.working_tree / init.parent.relative_to(checkout.root)
        for folder in folders
        for init in folder.glob("*/__init__.py")
        if is_own(checkout, str(init)) and init.parent.name not in sys.stdlib_module_names
    }
    _search(folders, {Path(each) for each in installed}, packages)
    if not checkout.is_working_tree:
        sys.meta_path.insert(0, _Redirect(checkout))
    return OtherCopies(packages, {file for each in installs for file in each.copies}, compiled)


def variables_for(checkout: Checkout) -> dict[str, str]:
    """Returns environment variables that make any new Python process enter the checkout."""
    path = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    named = json.dumps([checkout.root, checkout.working_tree, checkout.commit, checkout.label])
    return {"PYTHONPATH": os.pathsep.join(filter(None, path)), _VARIABLE: named}


def enter_from_variables() -> None:
    if named := os.environ.get(_VARIABLE):
        enter(Checkout(*json.loads(named)))
