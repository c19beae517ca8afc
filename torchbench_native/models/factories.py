"""Imports the user's code: `module:callable` models, and custom operators."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models.spec import Factory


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
        raise UsageError(
            f"{name} cannot be imported: {error}.",
            f"Check the name, and that what it needs is installed for {sys.executable}.",
        ) from error


def load_library(path: str) -> None:
    try:
        torch.ops.load_library(path)
    except OSError as error:
        raise UsageError(
            f"The library {path} cannot be loaded: {error.__cause__ or error}.",
            f"Build it against torch {torch.__version__}.",
        ) from error


def target_of(factory: Factory) -> Any:
    target: Any = import_module(factory.module)
    for name in factory.attribute.split("."):
        if not hasattr(target, name):
            raise UsageError(f"{factory.module} has no {factory.attribute}.", "Check the name.")
        target = getattr(target, name)
    return target


def is_instance(factory: Factory) -> bool:
    """Whether importing has built the model already, so that every user of it gets the same one."""
    return isinstance(target_of(factory), torch.nn.Module | torch.export.ExportedProgram)


def build(factory: Factory, arguments: Mapping[str, Any], has_inputs: bool) -> Any:
    """Calls the factory. A module, or a function that takes the inputs, is the model itself."""
    target = target_of(factory)
    if is_instance(factory):
        if arguments:
            raise UsageError(f"{factory.name} is a model already.", "Leave --arg out.")
        return target
    if not callable(target):
        raise UsageError(f"{factory.name} is not callable.", "Name a class or a function.")
    try:
        inspect.signature(target).bind(**arguments)
    except ValueError:  # a builtin with no signature
        if has_inputs and not arguments:
            return target
    except TypeError as error:
        if has_inputs and not arguments and not isinstance(target, type):
            return target
        raise UsageError(
            f"{factory.name} cannot be called: {error}.",
            "Give a factory its arguments with --arg NAME=VALUE, or a function its --input.",
        ) from None
    built = target(**arguments)
    if callable(built) or isinstance(built, torch.export.ExportedProgram):
        return built
    if has_inputs or arguments or isinstance(target, type):
        raise UsageError(
            f"{factory.name} returned a {type(built).__name__}, which cannot be called.",
            "Have it return a module or a function.",
        )
    return target
