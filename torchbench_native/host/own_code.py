"""Makes this process import one checkout's copy of the project's code, and checks that it did."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import sys
import urllib.parse
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from torchbench_native import system
from torchbench_native._native import core
from torchbench_native.errors import SameCodeError
from torchbench_native.models.checkout import Checkout, relative_to
from torchbench_native.protocol import Findings
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.text import listed

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_FOLDERS = ("", "src", "python", "lib")  # where a project keeps its packages
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OURSELVES = __name__.partition(".")[0]


def _is_installed(path: str) -> bool:
    """It belongs to Python's environment, which may well lie inside the working tree."""
    # Not pathlib, which takes 20 ms over torch's modules, several times in each replicate.
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return in_packages or f"{path}{os.sep}".startswith(_STANDARD_LIBRARY)


def _module_files() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        # Not getattr, which a lazy module would answer with an import.
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        is_ours = name.partition(".")[0] in (_OURSELVES, "__main__", "__mp_main__")
        if isinstance(file, str) and os.path.isabs(file) and not is_ours:
            yield name, file


def has_imported_from(working_tree: str) -> bool:
    files = (os.path.realpath(file) for _, file in _module_files() if not _is_installed(file))
    return any(relative_to(working_tree, file) for file in files)


class _Install(NamedTuple):
    """What `pip install FOLDER` made of a folder of the project."""

    folder: str
    copies: set[str]  # of its modules. An editable install has none.
    compiled: set[str]


def _installs(checkout: Checkout) -> Iterator[_Install]:
    """From the records of PEP 610."""
    for site in filter(_is_installed, sys.path):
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


def _is_copy(other: Path, package: Path) -> bool:
    """Most of their modules have the same names. Two packages may only share their own."""
    first, second = ({file.name for file in each.glob("*.py")} for each in (other, package))
    return 2 * len(first & second) > len(first | second)


class _Redirect:
    """An editable install, or a path in the code, would lead an import to the working tree."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout

    def _own(self, path: str) -> str:
        checkout, real = self._checkout, os.path.realpath(path)
        return path if _is_installed(path) else checkout.counterpart(real)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == _OURSELVES:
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


class OwnCode:
    """Making one enters the checkout for good, so it needs a process of its own."""

    def __init__(self, spec: ModelSpec, checkout: Checkout) -> None:
        self._spec, self._checkout, self._known = spec, checkout, set(sys.modules)
        sys.dont_write_bytecode = True  # which would land in the user's tree
        os.makedirs(working_folder := checkout.counterpart(os.getcwd()), exist_ok=True)
        os.chdir(working_folder)
        sys.path[:] = [e if _is_installed(e) else checkout.counterpart(e) for e in sys.path]
        installs = [*_installs(checkout)]
        self._compiled_by_pip = {file for each in installs for file in each.compiled}
        # A compiled library that the project carries along cannot run from its sources.
        installs = [
            e for e in installs if e.folder == checkout.root or not (e.copies and e.compiled)
        ]
        self._copied_by_pip = {file for each in installs for file in each.copies}
        installed = [each.folder for each in installs]
        folders = _package_folders(checkout, [*spec.files, os.getcwd(), *installed])
        # By name, each of the project's packages, as the working tree has it.
        self._packages = {
            init.parent.name: checkout.working_tree / init.parent.relative_to(checkout.root)
            for folder in folders
            for init in folder.glob("*/__init__.py")
            if self._is_own(str(init)) and init.parent.name not in sys.stdlib_module_names
        }
        self._search(folders, {Path(each) for each in installed})
        if not checkout.is_working_tree:
            sys.meta_path.insert(0, _Redirect(checkout))

    def _search(self, folders: Sequence[Path], installed: set[Path]) -> None:
        """Ahead of a copy that pip made. Otherwise last, so that they hide no library."""
        sites = [each for each in sys.path if each.endswith("-packages")]
        pairs = ((Path(site, name), own) for site in sites for name, own in self._packages.items())
        copied = {own.name for other, own in pairs if _is_copy(other, own)}
        for folder in folders:
            is_installed = not installed.isdisjoint([folder, folder.parent])
            ahead = is_installed or any((folder / name).is_dir() for name in copied)
            sys.path.insert(sys.path.index(sites[0]) if ahead else len(sys.path), str(folder))

    def libraries_imported(self) -> list[str]:
        """They are the same for every revision, so a worker may import them before it forks."""
        new = (each for each in _module_files() if each[0] not in self._known)
        return [name for name, file in new if _is_installed(file)]

    def _is_own(self, file: str) -> bool:
        """Whether it can differ from one revision to the next."""
        checkout = self._checkout
        relative = relative_to(checkout.root, os.path.realpath(file))
        if relative is None or _is_installed(file):
            return False
        return not checkout.is_untracked(relative)

    def _is_package_of_project(self, name: str, file: str) -> bool:
        if file in self._copied_by_pip:
            return True
        return name in self._packages and _is_copy(Path(file).parent, self._packages[name])

    def _comes_from_working_tree(self, file: str) -> bool:
        checkout = self._checkout
        if checkout.is_working_tree or _is_installed(file):
            return False
        relative = relative_to(checkout.working_tree, os.path.realpath(file))
        return relative is not None and not checkout.is_untracked(relative)

    def check(self) -> None:
        for name, file in _module_files():
            astray = self._is_package_of_project(name, file) or self._comes_from_working_tree(file)
            if astray and not self._is_own(file):
                cause = f"{self._spec.name} got the module {name} from {file}, which is not its "
                cause += "own copy, so both sides would run the same code."
                advice = "Install the project with `pip install -e .`, take other copies off "
                advice += "PYTHONPATH, and do not import it as Python starts."
                raise SameCodeError(cause, advice)

    def finish(self, findings: Findings) -> None:
        """By now, code that imports late has done so."""
        self.check()
        spec, checkout = self._spec, self._checkout
        files = sorted({file for _, file in _module_files() if not _is_installed(file)})
        own = [*filter(self._is_own, files)]
        if not (checkout.is_working_tree or own or any(map(self._is_own, spec.files))):
            cause = (
                f"{spec.name} uses no file that git tracks, so it would be compared with itself."
            )
            advice = "Name a model whose code is committed, or build its file with --setup."
            raise SameCodeError(cause, advice)
        contents = sorted(
            hashlib.sha256(Path(e).read_bytes()).digest() for e in own if os.path.isfile(e)
        )
        findings.metrics["code_sha256"] = hashlib.sha256(b"".join(contents)).hexdigest()
        if checkout.native_sources_differ and (shared := self._shared_builds()):
            message = f"{spec.name} runs the working tree's build of {listed(shared)}, "
            message += "though its C, C++ or CUDA sources differ."
            if checkout.setup is not None:
                raise SameCodeError(message, "Have --setup build that in place.")
            advice = "A change in them cannot show. Build each revision with --setup."
            findings.notices.append(Notice("shared_build", message, advice))

    def _shared_builds(self) -> list[str]:
        """The project's compiled libraries that this process has loaded, however it did so."""

        def is_shared(file: str) -> bool:
            in_working_tree = relative_to(self._checkout.working_tree, file) is not None
            if _is_installed(file):
                return file in by_pip
            return in_working_tree and os.path.dirname(file) != ours

        ours = os.path.dirname(os.path.realpath(str(core.__file__)))
        by_pip = set(map(os.path.realpath, self._compiled_by_pip))
        libraries = (each for each in system.files_in_use(os.getpid()) if each.endswith(".so"))
        return sorted(os.path.basename(each) for each in libraries if is_shared(each))
