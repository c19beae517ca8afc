"""Imports the user's code: the modules of models, and custom operators."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from torchbench_native.errors import UsageError


def _import_file(path: Path) -> ModuleType:
    # Its own name if that is free, since pickles refer to it by that name.
    name = path.stem
    while (known := sys.modules.get(name)) is not None:
        if getattr(known, "__file__", None) == str(path):
            return known
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def import_module(name: str) -> ModuleType:
    """Finds the module as `python file.py` or `python -m module` would."""
    path = Path(name).absolute() if name.endswith(".py") else None
    folder = str(path.parent) if path else os.getcwd()
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return _import_file(path) if path else importlib.import_module(name)
    except (ImportError, SyntaxError, FileNotFoundError) as error:
        advice = f"Check the name, and that what it needs is installed for {sys.executable}."
        raise UsageError(f"{name} cannot be imported: {error}.", advice) from error


def load_library(path: str) -> None:
    import torch

    try:
        torch.ops.load_library(path)
    except OSError as error:
        cause = f"The library {path} cannot be loaded: {error.__cause__ or error}."
        raise UsageError(cause, f"Build it against torch {torch.__version__}.") from error
