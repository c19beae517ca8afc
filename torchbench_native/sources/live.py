"""An object in the caller's process."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from torchbench_native.models.files import ModelFile
from torchbench_native.options import RuntimeOptions, SourceOptions, WorkloadOptions
from torchbench_native.runtimes import export, torchscript
from torchbench_native.runtimes.interface import Loader, Runtime
from torchbench_native.runtimes.weights import torch_load
from torchbench_native.sources.file import FileSource
from torchbench_native.sources.interface import Source
from torchbench_native.syntax.inputs import Inputs


def _save(value: object, path: str) -> None:
    import cloudpickle
    import torch

    # Cloudpickle handles classes from scripts and notebooks.
    torch.save(value, path, pickle_module=cloudpickle)


def inputs_saved_in(folder: str, inputs: Inputs) -> Inputs:
    from torchbench_native.models.inputs.input_values import Arguments

    _save([Arguments(inputs.args, inputs.kwargs)], path := os.path.join(folder, "given-inputs"))
    return Inputs(given=True, stored=path)


@dataclass(frozen=True)
class Live(Source):
    """A module, a callable or an exported program."""

    name: str
    model: Any
    is_live = True

    @classmethod
    def recognise(cls, model: object, options: SourceOptions) -> Live | None:
        if not callable(model) and type(model).__name__ != "ExportedProgram":
            return None
        name = getattr(model, "original_name", None) or getattr(model, "__name__", None)
        return cls(name if isinstance(name, str) else type(model).__name__, model)

    def loader(self, runtime: Runtime, options: RuntimeOptions, work: WorkloadOptions) -> Loader:
        return Loader("", lambda: self.model)

    def saved_in(self, folder: str) -> FileSource:
        """Saves the model in a file, so that new processes can open it."""
        import torch

        from torchbench_native.models.torch_private import compile_internals

        model, path = compile_internals.uncompiled(self.model), os.path.join(folder, "original.pt2")
        if isinstance(model, torch.export.ExportedProgram):
            torch.export.save(model, path)
            kind = export.FORMAT
        elif isinstance(model, torch.jit.ScriptModule):
            model.save(path)
            kind = torchscript.FORMAT
        else:
            _save(model, path)
            kind = torch_load.PICKLED_MODULE
        return FileSource.of(ModelFile(path, self.name, kind, os.path.getsize(path), True))
