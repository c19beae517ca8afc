"""Makes a process import one checkout's copy of the project's code.

It needs only the standard library, since any Python that --setup starts runs it too.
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
    """Whether it can differ from one revision to the next."""
    relative = relative_to(checkout.root, os.path.realpath(file))
    return relative is not None and not is_installed(file) and not checkout.is_untracked(relative)


class _Install(NamedTuple):
    """What `pip install FOLDER` made of a folder of the project."""

    folder: str
    copies: set[str]  # of its modules. An editable install has none.
    compiled: set[str]


def _installs(checkout: Checkout) -> Iterator[_Install]:
    """From the records of PEP 610."""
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
    """Those of each project that holds one of `starts`, and those at the top of the checkout."""
    inside = (relative_to(checkout.root, os.path.realpath(each)) for each in starts)
    above = (checkout.root / each for own in inside if own for each in (own, *own.parents))
    projects = [each for each in above if any((each / n).exists() for n in _PROJECT_FILES)]
    folders = (each / name for each in [*projects, Path(checkout.root)] for name in _SOURCE_FOLDERS)
    plain = (each for each in folders if each.is_dir() and not (each / "__init__.py").exists())
    return list(dict.fromkeys(plain))


def is_copy(other: Path, package: Path) -> bool:
    """Most of their modules have the same names. Two packages may only share their own."""
    first, second = ({file.name for file in each.glob("*.py")} for each in (other, package))
    return 2 * len(first & second) > len(first | second)


class _Redirect:
    """An editable install, or a path in the code, would lead an import to the working tree."""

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
    """Ahead of a copy that pip made. Otherwise last, so that they hide no library."""
    sites = [each for each in sys.path if each.endswith("-packages")]
    pairs = ((Path(site, name), own) for site in sites for name, own in packages.items())
    copied = {own.name for other, own in pairs if is_copy(other, own)}
    for folder in folders:
        by_pip = not installed.isdisjoint([folder, folder.parent])
        ahead = by_pip or any((folder / name).is_dir() for name in copied)
        sys.path.insert(sys.path.index(sites[0]) if ahead else len(sys.path), str(folder))


def _move_cache_variables(checkout: Checkout) -> None:
    """CI often keeps HF_HOME or torch's caches inside the project. Each side gets its own."""
    for name, value in os.environ.items():
        if _NAMES_A_CACHE.search(name) and os.path.isabs(value) and not is_installed(value):
            os.environ[name] = checkout.counterpart(value)


class OtherCopies(NamedTuple):
    """Where else a process could get the project's code."""

    packages: dict[str, Path]  # by name, as the working tree has them
    copied_by_pip: set[str]
    compiled_by_pip: set[str]


def enter(checkout: Checkout, files: Sequence[str] = ()) -> OtherCopies:
    """For the rest of this process. `files` are the model's, whose projects are searched too."""
    guard_working_tree(checkout)
    _move_cache_variables(checkout)
    # setuptools' strict editable install is a folder of links, which _Redirect follows.
    stay = [each for each in sys.path if is_installed(each) or "__editable__" in each]
    sys.path[:] = [each if each in stay else checkout.counterpart(each) for each in sys.path]
    installs = [*_installs(checkout)]
    compiled = {file for each in installs for file in each.compiled}
    # A compiled library that the project carries along cannot run from its sources.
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
    """Every Python that starts with these in its environment enters the checkout."""
    path = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    named = json.dumps([checkout.root, checkout.working_tree, checkout.commit, checkout.label])
    return {"PYTHONPATH": os.pathsep.join(filter(None, path)), _VARIABLE: named}


def enter_from_variables() -> None:
    if named := os.environ.get(_VARIABLE):
        enter(Checkout(*json.loads(named)))
