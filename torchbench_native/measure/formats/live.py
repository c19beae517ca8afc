"""Puts a caller's own model into a file, which new processes can open."""

from __future__ import annotations

import dataclasses
import os
import sys
from typing import Any

import cloudpickle
import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import diagnosis, torch_private
from torchbench_native.models.input_syntax import Inputs
from torchbench_native.models.input_values import Arguments
from torchbench_native.models.spec import Live, ModelFile, ModelSpec

_PICKLING: dict[str, Any] = {"pickle_module": cloudpickle}  # for a script's or a notebook's classes


def _saved(source: Live, folder: str) -> tuple[ModelFile, str]:
    """With its runtime."""
    model, path = torch_private.uncompiled(source.model), os.path.join(folder, "original.pt2")
    if isinstance(model, torch.export.ExportedProgram):
        torch.export.save(model, path)
        kind, runtime = "export", "export"
    elif isinstance(model, torch.jit.ScriptModule):
        model.save(path)
        kind, runtime = "torchscript", "jit"
    else:
        torch.save(model, path, **_PICKLING)
        kind, runtime = "pickled_module", "torch_load"
    return ModelFile(path, source.name, kind, os.path.getsize(path), True), runtime


def in_files(spec: ModelSpec, folder: str) -> ModelSpec:
    changes: dict[str, Any] = {"search_path": tuple(map(os.path.abspath, sys.path))}
    try:
        if isinstance(spec.source, Live):
            changes["source"], changes["runtime"] = _saved(spec.source, folder)
            changes["allow_pickle"] = True
        if spec.inputs.given and not spec.inputs.from_text:
            path = os.path.join(folder, "given-inputs")
            torch.save([Arguments(spec.inputs.args, spec.inputs.kwargs)], path, **_PICKLING)
            changes["inputs"] = Inputs(given=True, stored=path)
    except Exception as error:
        raise UsageError(
            f"{spec.name} or its inputs cannot be sent to a new process ({diagnosis.gist(error)}).",
            "Name what builds it: file.py:callable or package.module:callable.",
        ) from error
    return dataclasses.replace(spec, **changes)
