"""Imports the user's code: the modules of models, and custom operators."""

import ast
import contextlib
import importlib
import importlib.util
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from torchbench_native.errors import UsageError

_IMPORTED: dict[Path, ModuleType] = {}  # a cache, so that each load does not parse the file again


def _import_file(path: Path) -> ModuleType:
    # The module gets the file's own name if that is free, because pickles refer to it by that name.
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


def _relative_levels(path: Path) -> int:
    """The highest level (number of leading dots) among the file's relative imports."""
    nodes = ast.walk(ast.parse(path.read_bytes()))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _package_depth(path: Path) -> int:
    """How many folders above the file belong to its package."""
    marked = itertools.takewhile(lambda each: (each / "__init__.py").exists(), path.parents)
    return min(max(1, len([*marked]), _relative_levels(path)), len(path.parents) - 1)


def _import_from_its_package(path: Path, depth: int) -> ModuleType:
    root = path.parents[depth]
    _search(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    module = importlib.import_module(name)
    if not path.samefile(module.__file__ or os.curdir):
        raise ImportError(f"another module {name} is already imported, from {module.__file__}")
    return module


def _import_either_way(path: Path) -> ModuleType:
    """Imports a file on its own if possible, so that its package runs only when it is needed."""
    if not _relative_levels(path):
        return _import_file(path)
    try:
        return _import_from_its_package(path, _package_depth(path))
    except ImportError:
        with contextlib.suppress(ImportError):  # the file may also work outside its package
            return _import_file(path)
        raise


def _import_path(path: Path) -> ModuleType:
    _search(path.parent)
    try:
        return _import_either_way(path)
    except ModuleNotFoundError as error:
        # The file may import from its project's root, expecting that to be the working directory.
        top = (error.name or "").partition(".")[0]
        roots = [*path.parents[1 : _package_depth(path) + 1], Path.cwd()]
        root = next((e for e in roots if (e / top).is_dir() or (e / f"{top}.py").exists()), None)
        if root is None or str(root) in sys.path:
            raise
    _search(root)
    return _import_path(path)


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@contextlib.contextmanager
def without_our_arguments(name: str) -> Iterator[None]:
    """Context manager that hides our command line from code that parses sys.argv on import."""
    ours, sys.argv = sys.argv, [name]
    try:
        yield
    except SystemExit as stop:
        cause = (
            f"{name} ended the program (status {stop.code}); it may need command-line arguments."
        )
        advice = 'Give its arguments defaults, or parse them under `if __name__ == "__main__":`.'
        raise UsageError(cause, advice) from stop
    finally:
        sys.argv = ours


def import_module(name: str) -> ModuleType:
    """Imports a file or a module, finding it as `python file.py` or `python -m module` would."""
    try:
        with without_our_arguments(name):
            if name.endswith(".py"):
                path = Path(name).absolute()
                if path not in _IMPORTED or _IMPORTED[path].__name__ not in sys.modules:
                    _IMPORTED[path] = _import_path(path)
                return _IMPORTED[path]
            _search(Path.cwd())
            return importlib.import_module(name)
    except (ImportError, SyntaxError, FileNotFoundError) as error:
        advice = f"Check the name, and that its dependencies are installed for {sys.executable}."
        raise UsageError(f"{name} cannot be imported: {error}.", advice) from error


def load_library(path: str) -> None:
    import torch

    try:
        torch.ops.load_library(path)
    except OSError as error:
        cause = f"The library {path} cannot be loaded: {error.__cause__ or error}."
        raise UsageError(cause, f"Build it against torch {torch.__version__}.") from error
