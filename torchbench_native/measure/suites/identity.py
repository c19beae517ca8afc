"""What a case's result depends on, so that --resume takes nothing stale."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import os
from pathlib import Path

from torchbench_native.measure.plan import Plan
from torchbench_native.models import inspection
from torchbench_native.models.input_syntax import File, leaves
from torchbench_native.models.spec import Factory, ModelSpec

_ELSEWHERE = ("source", "checkpoint", "folder", "python")  # paths, which differ between hosts


def _local_code(path: Path, home: Path, found: dict[Path, None]) -> None:
    """A Python file, and the files under `home` that it imports."""
    if path in found or not path.is_file():
        return
    found[path] = None
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
                base = path.parents[min(level, len(path.parents)) - 1] if level else home
                for alias in node.names:
                    _local_module(f"{package}.{alias.name}", base, home, found)


def _local_module(name: str, base: Path, home: Path, found: dict[Path, None]) -> None:
    for part in filter(None, name.split(".")):
        base /= part
        _local_code(base.with_suffix(".py"), home, found)
        _local_code(base / "__init__.py", home, found)


def _code_of(module: str, folder: str) -> list[Path]:
    found: dict[Path, None] = {}
    if module.endswith(".py"):
        _local_code(path := Path(folder, module), path.parent, found)
    else:
        _local_module(module, Path(folder), Path(folder), found)
    return list(found)


class Identities:
    """It reads each file once."""

    def __init__(self) -> None:
        self._code_of = functools.cache(_code_of)
        self._digest = functools.cache(inspection.sha256)

    def of(self, spec: ModelSpec, plan: Plan) -> object:
        folder = spec.folder or ""
        modules = [
            *([spec.source.module] if isinstance(spec.source, Factory) else []),
            *spec.imports,
        ]
        paths: list[str | Path] = [path for name in modules for path in self._code_of(name, folder)]
        paths += [*spec.libraries, *([spec.file.path] if spec.file else [])]
        nodes = leaves([spec.inputs.args, spec.inputs.kwargs])
        paths += [node.path for node in nodes if isinstance(node, File)]
        names = (field.name for field in dataclasses.fields(spec) if field.name not in _ELSEWHERE)
        python = spec.python and os.path.relpath(spec.python, folder)
        return (
            (
                plan.iterations,
                plan.warmup,
                plan.processes,
                plan.max_time,
                plan.precision,
                plan.margin,
                plan.timeout,
            ),
            (spec.source.name, python, *(getattr(spec, name) for name in names)),
            [self._digest(os.path.join(folder, path)) for path in paths],
        )
