"""Starts the agent in each Python process of a command, before any of the user's code runs."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _import(name: str, folders: "list[str]") -> None:
    found = importlib.machinery.PathFinder.find_spec(name, folders)
    if found is not None and found.loader is not None:
        sys.modules[name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(sys.modules[name])


def _start() -> None:
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    # An older Python may run the script's helpers. The coordinator refuses it if it loads torch.
    if hasattr(sys, "stdlib_module_names"):
        _import("torchbench_native", [os.path.abspath(_HERE + "/../../../..")])
        importlib.import_module("torchbench_native.processes.scripts.agent").start()
    _import("sitecustomize", sys.path)  # the environment's own, which this file shadows
    # Inductor's compilers, among others, get a PYTHONPATH that is made from sys.path.
    sys.path.insert(0, _HERE)


if __name__ == "sitecustomize":
    _start()
