"""Enters the checkout in each Python process that --setup or a revision's model starts.

Without this, a script that exports the model would get the working tree's code from an editable
install.
"""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "torchbench_native"


def _run(name: str, folders: "list[str]") -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec is not None and spec.loader is not None:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _main() -> None:
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    if hasattr(sys, "stdlib_module_names"):  # a build may call a Python older than 3.10
        _run(_PACKAGE, [os.path.abspath(os.path.join(_HERE, "..", "..", "..", ".."))])
        imports = importlib.import_module(f"{_PACKAGE}.models.checkouts.checkout_imports")
        imports.enter_from_variables()
        # This Python may have its own copy of the package, or none.
        for name in [each for each in sys.modules if each.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]
    _run("sitecustomize", sys.path)  # the sitecustomize that this file shadows


if __name__ == "sitecustomize":
    _main()
