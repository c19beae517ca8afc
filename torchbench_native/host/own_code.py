"""Runs a model on one checkout's copy of the project's code, and checks that it did."""

import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from torchbench_native import system
from torchbench_native._native import core
from torchbench_native.errors import SameCodeError
from torchbench_native.models.checkouts import checkout_imports
from torchbench_native.models.checkouts.checkout import Checkout, is_installed, relative_to
from torchbench_native.models.checkouts.checkout_imports import (
    OURSELVES,
    OtherCopies,
    is_copy,
    is_own,
)
from torchbench_native.protocol import Findings
from torchbench_native.results.notices import Notice
from torchbench_native.spec import ModelSpec
from torchbench_native.text import listed


def _module_files() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        # getattr is avoided, because it would make a lazy module import its contents.
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        is_ours = name.partition(".")[0] in (OURSELVES, "__main__", "__mp_main__")
        if isinstance(file, str) and os.path.isabs(file) and not is_ours:
            yield name, file


def has_imported_from(working_tree: str) -> bool:
    files = (os.path.realpath(file) for _, file in _module_files() if not is_installed(file))
    return any(relative_to(working_tree, file) for file in files)


class OwnCode:
    """Checks where the modules of a process that has entered a checkout came from."""

    def __init__(self, spec: ModelSpec, checkout: Checkout, others: OtherCopies) -> None:
        self._spec, self._checkout, self._others = spec, checkout, others
        self._known = set(sys.modules)

    @classmethod
    def enter(cls, spec: ModelSpec, checkout: Checkout) -> "OwnCode":
        """Switches this process to a checkout's code, for good. It needs a process of its own."""
        sys.dont_write_bytecode = True  # bytecode files would end up in the user's tree
        os.makedirs(working_folder := checkout.counterpart(os.getcwd()), exist_ok=True)
        os.chdir(working_folder)
        others = checkout_imports.enter(checkout, spec.files)
        os.environ |= checkout_imports.variables_for(checkout)
        return cls(spec, checkout, others)

    def libraries_imported(self) -> list[str]:
        """Returns the installed libraries that the model imported.

        They are the same for every revision, so a worker may import them before it forks.
        """
        new = (each for each in _module_files() if each[0] not in self._known)
        return [name for name, file in new if is_installed(file)]

    def _is_own(self, file: str) -> bool:
        return is_own(self._checkout, file)

    def _is_package_of_project(self, name: str, file: str) -> bool:
        if file in self._others.copied_by_pip:
            return True
        packages = self._others.packages
        return name in packages and is_copy(Path(file).parent, packages[name])

    def _comes_from_working_tree(self, file: str) -> bool:
        checkout = self._checkout
        if checkout.is_working_tree or is_installed(file):
            return False
        relative = relative_to(checkout.working_tree, os.path.realpath(file))
        return relative is not None and not checkout.is_untracked(relative)

    def check(self) -> None:
        for name, file in _module_files():
            astray = self._is_package_of_project(name, file) or self._comes_from_working_tree(file)
            if astray and not self._is_own(file):
                cause = f"{self._spec.name} imported the module {name} from {file}, which is not "
                cause += "its own copy, so both sides would run the same code."
                advice = "Install the project with `pip install -e .`, remove other copies from "
                advice += "PYTHONPATH, and do not import the project during Python's start-up."
                raise SameCodeError(cause, advice)

    def finish(self, findings: Findings) -> None:
        """Checks again, now that late imports have happened, and records a hash of the code."""
        self.check()
        spec, checkout = self._spec, self._checkout
        files = sorted({file for _, file in _module_files() if not is_installed(file)})
        if spec.source.runs_itself:
            files.append(os.path.abspath(getattr(sys.modules["__main__"], "__file__", "")))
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
                raise SameCodeError(message, "Have --setup build that library in place.")
            advice = "Changes to those sources are not measured. Build each revision with --setup."
            findings.notices.append(Notice("shared_build", message, advice))

    def _shared_builds(self) -> list[str]:
        """Returns the project's compiled libraries that were loaded from outside the checkout."""

        def is_shared(file: str) -> bool:
            in_working_tree = relative_to(self._checkout.working_tree, file) is not None
            if is_installed(file):
                return file in by_pip
            return in_working_tree and os.path.dirname(file) != ours

        ours = os.path.dirname(os.path.realpath(str(core.__file__)))
        by_pip = set(map(os.path.realpath, self._others.compiled_by_pip))
        libraries = (each for each in system.files_in_use(os.getpid()) if each.endswith(".so"))
        return sorted(os.path.basename(each) for each in libraries if is_shared(each))
