"""Identifies what a measurement depends on, so that resuming never reuses a stale result."""

import ast
import contextlib
import functools
import os
from pathlib import Path

from torchbench_native.options import MODEL_GROUPS, StoppingOptions, options_in
from torchbench_native.sources.hugging_face.transformers_model import TransformersModel
from torchbench_native.spec import ModelSpec
from torchbench_native.syntax.inputs import File, leaves
from torchbench_native.workflows.common import inspection

# Progress folders hold a hash of these values, in this order. Changing the lists would invalidate
# every saved case, so options outside them count only when they are given.
_EFFORT = ("iterations", "warmup", "processes", "max_time", "precision", "margin", "timeout")
_SETTINGS = (
    *("name", "inputs", "carriers", "arguments", "runtime", "device", "dtype", "threads"),
    *("batch_size", "channels_last", "train", "optimize", "compile", "flush_l2", "print_output"),
    *("seed", "mmap", "allow_pickle", "allocator", "imports", "libraries", "search_path", "job"),
    "tracing",
)
# Paths differ between hosts, so the checkpoint is identified by content and the interpreter by
# relative path. The gate is applied again on resuming.
_OTHERWISE = ("checkpoint", "python", "fail_if_slower")
_FIXED = {"carriers": (), "job": "time", "tracing": None}  # the same for every case
_OPTIONS = options_in(*MODEL_GROUPS, StoppingOptions)


def _local_code(path: Path, home: Path, found: dict[Path, None]) -> None:
    """Adds a Python file to `found`, with the files under `home` that it imports."""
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
    """Computes the identities of measurements, reading each file only once."""

    def __init__(self) -> None:
        self._code_of = functools.cache(_code_of)
        self._digest = functools.cache(inspection.sha256)

    def of(self, spec: ModelSpec, options: StoppingOptions) -> object:
        source, process, folder = spec.source, spec.process, spec.process.folder or ""
        modules = [*filter(None, [source.code]), *process.imports]
        modules += [each.code for each in spec.other_code.values()]
        paths: list[str | Path] = [path for name in modules for path in self._code_of(name, folder)]
        paths += process.libraries
        if source.weights and not source.revision_names_its_weights:
            paths += [each.path for each in source.weights.parts]
        if isinstance(source, TransformersModel) and not source.revision:
            paths.append(os.path.join(source.folder, "config.json"))
        if spec.work.data:
            paths += spec.examples().files
        nodes = leaves([spec.work.inputs.args, spec.work.inputs.kwargs])
        paths += [node.path for node in nodes if isinstance(node, File)]
        values = spec.option_values | vars(options) | _FIXED
        values |= {"name": spec.name, "runtime": spec.runtime.name}
        values["arguments"] = getattr(source, "arguments", {})
        values |= {name: code.name for name, code in spec.other_code.items()}
        known = (*_EFFORT, *_SETTINGS, *_OTHERWISE)
        given = [
            (each.name, values[each.name])
            for each in _OPTIONS
            if each.name not in known and values.get(each.name, each.default) != each.default
        ]
        given += source.facts().items()
        given += [("identity", source.identity)] if source.identity else []
        given += [("loader", values["loader"])] if values["loader"] else []
        if checkout := spec.checkout:
            version = checkout.commit, checkout.uncommitted, checkout.untracked_stamp
            given.append(("checkout", (*version, checkout.setup)))
        python = process.python and os.path.relpath(process.python, folder)
        return (
            tuple(values[name] for name in _EFFORT),
            (source.name, python, *(values[name] for name in _SETTINGS), *given),
            [self._digest(os.path.join(folder, path)) for path in paths],
        )
